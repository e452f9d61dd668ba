// RUN: braze-opt %s --cpu-pack-operands=arch=x86-64-v3 --canonicalize | FileCheck %s
// RUN: braze-opt %s --cpu-pack-operands=arch=x86-64-v3+vnni --canonicalize | FileCheck %s --check-prefix=VNNI

// Only a convolution whose sums have two bits to spare takes Winograd's method, and VNNI is faster without.
// CHECK-LABEL: @narrow
// CHECK: "integer_winograd"{{.*}} (!prim.tensor<[1, 30, 30, 64], ui8>, !prim.tensor<[1, 4, 288, 32], i8>)
// CHECK: "packed_contraction"
// VNNI-NOT: integer_winograd
!image = !prim.tensor<[1, 30, 30, 64], i32>
!filter = !prim.tensor<[3, 3, 64, 64], i32>
!result = !prim.tensor<[1, 28, 28, 64], i32>
func.func @narrow(%x: !prim.tensor<[1, 30, 30, 64], ui8>, %w: !prim.tensor<[3, 3, 64, 64], i8>) -> (!result, !result) {
  %0 = prim.convert %x : (!prim.tensor<[1, 30, 30, 64], ui8>) -> !image
  %1 = prim.convert %w : (!prim.tensor<[3, 3, 64, 64], i8>) -> !filter
  %2 = prim.convolution %0, %1 strides [1, 1] dilations [1, 1] padding [0, 0] groups 1 {prim.narrow} : (!image, !filter) -> !result
  %3 = prim.convolution %0, %1 strides [1, 1] dilations [1, 1] padding [0, 0] groups 1 : (!image, !filter) -> !result
  return %2, %3 : !result, !result
}

// Seven taps of three channels are 11 words, and not 14.
// CHECK-LABEL: @stem
// CHECK: "packed_contraction"{{.*}} (!prim.tensor<[1, 60, 2], i16>, !prim.tensor<[1, 1, 11, 32], i8>)
func.func @stem(%x: !prim.tensor<[1, 40, 3], i16>, %w: !prim.tensor<[7, 3, 16], i8>) -> !prim.tensor<[1, 17, 16], i32> {
  %0 = prim.convert %x : (!prim.tensor<[1, 40, 3], i16>) -> !prim.tensor<[1, 40, 3], i32>
  %1 = prim.convert %w : (!prim.tensor<[7, 3, 16], i8>) -> !prim.tensor<[7, 3, 16], i32>
  %2 = prim.convolution %0, %1 strides [2] dilations [1] padding [0] groups 1
      : (!prim.tensor<[1, 40, 3], i32>, !prim.tensor<[7, 3, 16], i32>) -> !prim.tensor<[1, 17, 16], i32>
  return %2 : !prim.tensor<[1, 17, 16], i32>
}
