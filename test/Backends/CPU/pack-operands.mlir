// RUN: braze-opt %s --cpu-pack-operands=arch=x86-64-v3 --cse | FileCheck %s --check-prefixes=CHECK,AVX2
// RUN: braze-opt %s --cpu-pack-operands=arch=x86-64-v4 --cse | FileCheck %s --check-prefixes=CHECK,AVX512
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
func.func @one_row(%x: !prim.tensor<[1, 32], f32>) -> !prim.tensor<[1, 256], f32> {
  %w = prim.weight "w" : !prim.tensor<[32, 256], f32>
  %0 = prim.matmul %x, %w : (!prim.tensor<[1, 32], f32>, !prim.tensor<[32, 256], f32>) -> !prim.tensor<[1, 256], f32>
  return %0 : !prim.tensor<[1, 256], f32>
}

// An input would be packed in every call, which few rows do not repay. The host chooses.
// CHECK-LABEL: @some_rows
// CHECK: prim.if <n-16>
// CHECK: prim.composite "packed_contraction"
// CHECK: else
// CHECK: prim.composite "few_rows"(%arg0, %arg1)
func.func @some_rows(%x: !prim.tensor<[n, 2048], f32>, %w: !prim.tensor<[2048, 2048], f32>) -> !prim.tensor<[n, 2048], f32> {
  %0 = prim.matmul %x, %w : (!prim.tensor<[n, 2048], f32>, !prim.tensor<[2048, 2048], f32>) -> !prim.tensor<[n, 2048], f32>
  return %0 : !prim.tensor<[n, 2048], f32>
}

// A range settles the choice.
// CHECK-LABEL: @bounded_rows
// CHECK-NEXT: prim.composite "few_rows"(%arg0, %arg1)
func.func @bounded_rows(%x: !prim.tensor<[n, 2048], f32>, %w: !prim.tensor<[2048, 2048], f32>) -> !prim.tensor<[n, 2048], f32>
    attributes {prim.ranges = {n = #prim.range<most = 4>}} {
  %0 = prim.matmul %x, %w : (!prim.tensor<[n, 2048], f32>, !prim.tensor<[2048, 2048], f32>) -> !prim.tensor<[n, 2048], f32>
  return %0 : !prim.tensor<[n, 2048], f32>
}

// CHECK-LABEL: @one_column
// CHECK: prim.composite "few_columns"(%arg0, %{{.*}}) {{.*}} !prim.tensor<[1, 64], f32>)
func.func @one_column(%x: !prim.tensor<[n, 64], f32>, %w: !prim.tensor<[64, 1], f32>) -> !prim.tensor<[n, 1], f32> {
  %0 = prim.matmul %x, %w : (!prim.tensor<[n, 64], f32>, !prim.tensor<[64, 1], f32>) -> !prim.tensor<[n, 1], f32>
  return %0 : !prim.tensor<[n, 1], f32>
}

// CHECK-LABEL: @depthwise
// CHECK-NEXT: prim.composite "channelwise"(%arg0, %arg1)
func.func @depthwise(%x: !prim.tensor<[1, 9, 8], f32>, %w: !prim.tensor<[3, 1, 8], f32>) -> !prim.tensor<[1, 9, 8], f32> {
  %0 = prim.convolution %x, %w strides [1] dilations [1] padding [1] groups 8
      : (!prim.tensor<[1, 9, 8], f32>, !prim.tensor<[3, 1, 8], f32>) -> !prim.tensor<[1, 9, 8], f32>
  return %0 : !prim.tensor<[1, 9, 8], f32>
}

// With few channels on both sides, the vectors run along the image.
// CHECK-LABEL: @filter
// CHECK: prim.composite "planar"{{.*}} -> !prim.tensor<[1, 2, 64], f32>
func.func @filter(%x: !prim.tensor<[1, 64, 3], f32>, %w: !prim.tensor<[5, 3, 2], f32>) -> !prim.tensor<[1, 64, 2], f32> {
  %0 = prim.convolution %x, %w strides [1] dilations [1] padding [2] groups 1
      : (!prim.tensor<[1, 64, 3], f32>, !prim.tensor<[5, 3, 2], f32>) -> !prim.tensor<[1, 64, 2], f32>
  return %0 : !prim.tensor<[1, 64, 2], f32>
}

// A right side that no round changes is packed before the loop, however few the rows.
// CHECK-LABEL: @recurrent
// CHECK: %[[PANELS:.*]] = prim.transpose {{.*}} [1, 0, 2]
// CHECK: prim.loop
// CHECK-NOT: prim.transpose
// CHECK: prim.composite "packed_contraction"(%{{.*}}, %[[PANELS]])
func.func @recurrent(%first: !prim.tensor<[4, 256], f32>, %w: !prim.tensor<[256, 256], f32>) -> !prim.tensor<[4, 256], f32> {
  %0 = prim.loop <9-t> binds <[t]> = <[0]>(%first) : (!prim.tensor<[4, 256], f32>) -> !prim.tensor<[4, 256], f32> {
  ^bb0(%state: !prim.tensor<[4, 256], f32>):
    %1 = prim.matmul %state, %w : (!prim.tensor<[4, 256], f32>, !prim.tensor<[256, 256], f32>) -> !prim.tensor<[4, 256], f32>
    prim.yield sizes <[t+1]> %1 : !prim.tensor<[4, 256], f32>
  }
  return %0 : !prim.tensor<[4, 256], f32>
}
