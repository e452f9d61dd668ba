// RUN: braze-opt %s --cpu-split-depth | FileCheck %s

// CHECK-LABEL: @gradient
// CHECK: prim.matmul {{.*}} -> !prim.tensor<[1, 8, 16, 32], f32>
// CHECK: prim.reduce
func.func @gradient(%x: !prim.tensor<[4096, 16], f32>, %y: !prim.tensor<[4096, 32], f32>) -> !prim.tensor<[16, 32], f32> {
  %0 = prim.transpose %x [1, 0] : (!prim.tensor<[4096, 16], f32>) -> !prim.tensor<[16, 4096], f32>
  %1 = prim.matmul %0, %y : (!prim.tensor<[16, 4096], f32>, !prim.tensor<[4096, 32], f32>) -> !prim.tensor<[16, 32], f32>
  return %1 : !prim.tensor<[16, 32], f32>
}

// The partial results would outweigh the operands.
// CHECK-LABEL: @large_result
// CHECK-NOT: prim.reduce
func.func @large_result(%x: !prim.tensor<[4096, 1024], f32>) -> !prim.tensor<[1024, 1024], f32> {
  %0 = prim.transpose %x [1, 0] : (!prim.tensor<[4096, 1024], f32>) -> !prim.tensor<[1024, 4096], f32>
  %1 = prim.matmul %0, %x : (!prim.tensor<[1024, 4096], f32>, !prim.tensor<[4096, 1024], f32>) -> !prim.tensor<[1024, 1024], f32>
  return %1 : !prim.tensor<[1024, 1024], f32>
}
