// RUN: braze-opt %s --cpu-pack-operands=arch=x86-64-v3 | FileCheck %s --check-prefixes=CHECK,AVX2
// RUN: braze-opt %s --cpu-pack-operands=arch=x86-64-v4 | FileCheck %s --check-prefixes=CHECK,AVX512
// RUN: not braze-opt %s --cpu-pack-operands=arch=z80 2>&1 | FileCheck %s --check-prefix=ARCH

// ARCH: the cpu has no architecture 'z80'

// CHECK-LABEL: @matmul
// AVX2: prim.composite "packed_contraction"{{.*}} !prim.tensor<[16, 32, 16], f32>)
// AVX512: prim.composite "packed_contraction"{{.*}} !prim.tensor<[4, 32, 64], f32>)
func.func @matmul(%x: !prim.tensor<[n, 32], f32>, %w: !prim.tensor<[32, 250], f32>) -> !prim.tensor<[n, 250], f32> {
  %0 = prim.matmul %x, %w : (!prim.tensor<[n, 32], f32>, !prim.tensor<[32, 250], f32>) -> !prim.tensor<[n, 250], f32>
  return %0 : !prim.tensor<[n, 250], f32>
}

// One row needs wide panels to keep the multipliers busy.
// CHECK-LABEL: @one_row
// AVX2: prim.composite "packed_contraction"{{.*}} !prim.tensor<[4, 32, 64], f32>)
func.func @one_row(%x: !prim.tensor<[1, 32], f32>, %w: !prim.tensor<[32, 256], f32>) -> !prim.tensor<[1, 256], f32> {
  %0 = prim.matmul %x, %w : (!prim.tensor<[1, 32], f32>, !prim.tensor<[32, 256], f32>) -> !prim.tensor<[1, 256], f32>
  return %0 : !prim.tensor<[1, 256], f32>
}

// CHECK-LABEL: @depthwise
// CHECK-NEXT: prim.convolution
func.func @depthwise(%x: !prim.tensor<[1, 9, 8], f32>, %w: !prim.tensor<[3, 1, 8], f32>) -> !prim.tensor<[1, 9, 8], f32> {
  %0 = prim.convolution %x, %w strides [1] dilations [1] padding [1] groups 8
      : (!prim.tensor<[1, 9, 8], f32>, !prim.tensor<[3, 1, 8], f32>) -> !prim.tensor<[1, 9, 8], f32>
  return %0 : !prim.tensor<[1, 9, 8], f32>
}
