// RUN: braze-opt %s --cpu-use-winograd=arch=x86-64-v3 | FileCheck %s

// CHECK-LABEL: @wide
// CHECK: prim.composite "winograd_input"(%arg0) fusion contiguous {{.*}}cpu.tile = 4{{.*}} -> !prim.tensor<[36, 49, 512], f32>
// CHECK: %[[PRODUCTS:.*]] = prim.matmul {{.*}}!prim.tensor<[36, 512, 512], f32>
// CHECK: prim.composite "winograd_output"(%arg0, %{{.*}}, %[[PRODUCTS]]) fusion contiguous
// CHECK-NEXT: ^bb0(%[[IMAGE:[a-z0-9]*]]: {{.*}}, %[[FILTER:[a-z0-9]*]]: {{.*}}, %{{.*}}):
// CHECK-NEXT: prim.convolution %[[IMAGE]], %[[FILTER]]
// CHECK-NOT: prim.convolution
func.func @wide(%x: !prim.tensor<[1, 28, 28, 512], f32>) -> !prim.tensor<[1, 28, 28, 512], f32> {
  %w = prim.weight "w" : !prim.tensor<[3, 3, 512, 512], f32>
  %0 = prim.convolution %x, %w strides [1, 1] dilations [1, 1] padding [1, 1] groups 1 : (!prim.tensor<[1, 28, 28, 512], f32>, !prim.tensor<[3, 3, 512, 512], f32>) -> !prim.tensor<[1, 28, 28, 512], f32>
  return %0 : !prim.tensor<[1, 28, 28, 512], f32>
}

// A filter that fits the cache takes one kernel, whatever the image's sides.
// CHECK-LABEL: @narrow
// CHECK: prim.composite "winograd"(%arg0,
// CHECK-NOT: prim.matmul
func.func @narrow(%x: !prim.tensor<[1, h, w, 32], f32>) -> !prim.tensor<[1, h, w, 32], f32> {
  %w = prim.weight "w" : !prim.tensor<[3, 3, 32, 32], f32>
  %0 = prim.convolution %x, %w strides [1, 1] dilations [1, 1] padding [1, 1] groups 1 : (!prim.tensor<[1, h, w, 32], f32>, !prim.tensor<[3, 3, 32, 32], f32>) -> !prim.tensor<[1, h, w, 32], f32>
  return %0 : !prim.tensor<[1, h, w, 32], f32>
}

// The larger weights would cost more than the products save.
// CHECK-LABEL: @small
// CHECK-NOT: winograd
func.func @small(%x: !prim.tensor<[1, 2, 2, 512], f32>) -> !prim.tensor<[1, 2, 2, 512], f32> {
  %w = prim.weight "w" : !prim.tensor<[3, 3, 512, 512], f32>
  %0 = prim.convolution %x, %w strides [1, 1] dilations [1, 1] padding [1, 1] groups 1 : (!prim.tensor<[1, 2, 2, 512], f32>, !prim.tensor<[3, 3, 512, 512], f32>) -> !prim.tensor<[1, 2, 2, 512], f32>
  return %0 : !prim.tensor<[1, 2, 2, 512], f32>
}

// A filter that is an argument is transformed in each call, where that pays.
// CHECK-LABEL: @trained
// CHECK: prim.composite "winograd_filter"(%arg1) fusion contiguous
// CHECK: prim.composite "winograd"(%arg0,
func.func @trained(%x: !prim.tensor<[8, 64, 64, 32], f32>, %w: !prim.tensor<[3, 3, 32, 32], f32>) -> !prim.tensor<[8, 64, 64, 32], f32> {
  %0 = prim.convolution %x, %w strides [1, 1] dilations [1, 1] padding [1, 1] groups 1 : (!prim.tensor<[8, 64, 64, 32], f32>, !prim.tensor<[3, 3, 32, 32], f32>) -> !prim.tensor<[8, 64, 64, 32], f32>
  return %0 : !prim.tensor<[8, 64, 64, 32], f32>
}
