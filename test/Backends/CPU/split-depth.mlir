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

// A small filter's gradient is summed over pieces of the pixels.
// CHECK-LABEL: @filter
// CHECK: %[[PIECES:.*]] = prim.composite "filter_gradient"{{.*}} -> !prim.tensor<[8, 4, 2], f32>
// CHECK: prim.matmul {{.*}} -> !prim.tensor<[8, 1, 4, 2], f32>
// CHECK: prim.reduce add %[[PIECES]]
func.func @filter(%gradient: !prim.tensor<[1, 4096, 4], f32>, %x: !prim.tensor<[1, 4096, 2], f32>) -> !prim.tensor<[1, 4, 2], f32> {
  %0 = prim.composite "filter_gradient"(%gradient, %x) fusion anchor {dilations = array<i64: 1>, strides = array<i64: 1>, taps = array<i64: 1>} : (!prim.tensor<[1, 4096, 4], f32>, !prim.tensor<[1, 4096, 2], f32>) -> !prim.tensor<[1, 4, 2], f32> {
  ^bb0(%left: !prim.tensor<[1, 4096, 4], f32>, %right: !prim.tensor<[1, 4096, 2], f32>):
    %1 = prim.transpose %left [0, 2, 1] : (!prim.tensor<[1, 4096, 4], f32>) -> !prim.tensor<[1, 4, 4096], f32>
    %2 = prim.matmul %1, %right : (!prim.tensor<[1, 4, 4096], f32>, !prim.tensor<[1, 4096, 2], f32>) -> !prim.tensor<[1, 4, 2], f32>
    prim.yield %2 : !prim.tensor<[1, 4, 2], f32>
  }
  return %0 : !prim.tensor<[1, 4, 2], f32>
}
