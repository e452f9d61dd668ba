// RUN: braze-opt %s --quantize-weights=arch=x86-64-v3 --canonicalize --cpu-pack-operands=arch=x86-64-v3 --canonicalize | FileCheck %s
// RUN: braze-opt %s --quantize-weights=arch=x86-64-v3 --canonicalize | FileCheck %s --check-prefix=BOUNDED
// RUN: braze-opt %s --observe-layers=arch=x86-64-v3 | FileCheck %s --check-prefix=INPUTS
// RUN: braze-opt %s --observe-layers="arch=x86-64-v3 errors" | FileCheck %s --check-prefix=ERRORS
// RUN: not braze-opt %s --quantize-weights=arch=x86-64-v3+dotprod 2>&1 | FileCheck %s --check-prefix=DOTS

// DOTS: only aarch64 takes +dotprod

!image = !prim.tensor<[n, 8, 8, 64], f32>
!filter = !prim.tensor<[1, 1, 64, 64], f32>

// The first layer is calibrated, the second measures its input, and the third stays in float.
// CHECK: prim.assert input {{.*}} takes no NaN
// CHECK: prim.assert input {{.*}} needs finite weights
// CHECK: "packed_contraction"{{.*}} (!prim.tensor<[n, 8, 8, 64], ui8>, !prim.tensor<[1, 4, 16, 64], i8>)
// CHECK: "packed_contraction"{{.*}} (!prim.tensor<[n, 8, 8, 64], i16>, !prim.tensor<[1, 4, 32, 32], i8>)
// CHECK: "packed_contraction"{{.*}} (!prim.tensor<[n, 8, 8, 64], f32>,
// BOUNDED: prim.convolution {{.*}} {prim.bounded}
// INPUTS: func.func @layers({{.*}}) -> !prim.tensor<[963], f32> attributes {prim.plans}
// ERRORS: func.func @layers({{.*}}) -> !prim.tensor<[6], f32> attributes {prim.plans}
func.func @layers(%x: !image) -> !image attributes {prim.plans = ["statistics", "", "float"]} {
  %w = prim.weight "w" : !filter
  %0 = prim.convolution %x, %w strides [1, 1] dilations [1, 1] padding [0, 0] groups 1 : (!image, !filter) -> !image
  %1 = prim.convolution %0, %w strides [1, 1] dilations [1, 1] padding [0, 0] groups 1 : (!image, !filter) -> !image
  %2 = prim.convolution %1, %w strides [1, 1] dilations [1, 1] padding [0, 0] groups 1 : (!image, !filter) -> !image
  return %2 : !image
}
