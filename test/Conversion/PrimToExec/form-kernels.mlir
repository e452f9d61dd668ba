// RUN: braze-opt %s --form-kernels --split-input-file | FileCheck %s

// A contraction takes its epilogue, and equal kernels are one, whatever their symbols.
// CHECK-LABEL: @epilogue
// CHECK-NEXT: exec.dispatch @matmul_0 <[n]>(%arg0, %arg2)
// CHECK-NEXT: exec.dispatch @matmul_0 <[m]>(%arg1, %arg2)
// CHECK: exec.kernel @matmul_0 <[p0]>
// CHECK: prim.matmul
// CHECK-NEXT: prim.unary tanh %{{.*}} : !prim.tensor<[p0, 4], f32>
// CHECK-NOT: exec.kernel
func.func @epilogue(%x: !prim.tensor<[n, 4], f32>, %y: !prim.tensor<[m, 4], f32>, %w: !prim.tensor<[4, 4], f32>) -> (!prim.tensor<[n, 4], f32>, !prim.tensor<[m, 4], f32>) {
  %0 = prim.matmul %x, %w : (!prim.tensor<[n, 4], f32>, !prim.tensor<[4, 4], f32>) -> !prim.tensor<[n, 4], f32>
  %1 = prim.unary tanh %0 : !prim.tensor<[n, 4], f32>
  %2 = prim.matmul %y, %w : (!prim.tensor<[m, 4], f32>, !prim.tensor<[4, 4], f32>) -> !prim.tensor<[m, 4], f32>
  %3 = prim.unary tanh %2 : !prim.tensor<[m, 4], f32>
  return %1, %3 : !prim.tensor<[n, 4], f32>, !prim.tensor<[m, 4], f32>
}

// -----

// Work is not repeated under a broadcast, but the view itself is fused.
// CHECK-LABEL: @no_repeated_work
// CHECK-NEXT: %[[EXP:.*]] = exec.dispatch @map_0 <[]>(%arg0)
// CHECK-NEXT: exec.dispatch @reduce_1 <[]>(%[[EXP]], %arg1)
// CHECK-NEXT: return
func.func @no_repeated_work(%x: !prim.tensor<[4], f32>, %y: !prim.tensor<[8, 4], f32>) -> !prim.tensor<[8], f32> {
  %0 = prim.unary exp %x : !prim.tensor<[4], f32>
  %1 = prim.broadcast %0 axes [1] : (!prim.tensor<[4], f32>) -> !prim.tensor<[8, 4], f32>
  %2 = prim.binary mul %1, %y : !prim.tensor<[8, 4], f32>
  %3 = prim.reduce add %2 axes [1] : (!prim.tensor<[8, 4], f32>) -> !prim.tensor<[8], f32>
  return %3 : !prim.tensor<[8], f32>
}

// -----

// A gather feeds a scatter with no tensor between them, and a check has its own kernel.
// CHECK-LABEL: @messages
// CHECK-NEXT: exec.dispatch @assert_0 <[e]>(%arg1) blame execution "a loop"
// CHECK-NEXT: %[[ZEROS:.*]] = exec.dispatch @copy_1 <[n]>()
// CHECK-NEXT: exec.dispatch @scatter_2 <[n, e]>(%[[ZEROS]], %arg0, %arg1)
// CHECK-NEXT: return
func.func @messages(%x: !prim.tensor<[n], f32>, %i: !prim.tensor<[e], i64>) -> !prim.tensor<[n], f32> {
  %zero = prim.constant(0.0 : f32) : !prim.tensor<[], f32>
  %zeros = prim.broadcast %zero axes [] : (!prim.tensor<[], f32>) -> !prim.tensor<[n], f32>
  %iota = prim.iota : !prim.tensor<[e], i64>
  %differs = prim.compare ne %i, %iota : !prim.tensor<[e], i64>
  prim.assert execution %differs, "a loop" : !prim.tensor<[e], i1>
  %0 = prim.gather %x[%i] : (!prim.tensor<[n], f32>, !prim.tensor<[e], i64>) -> !prim.tensor<[e], f32>
  %1 = prim.scatter by add %zeros[%i], %0 : (!prim.tensor<[n], f32>, !prim.tensor<[e], f32>, !prim.tensor<[e], i64>) -> !prim.tensor<[n], f32>
  return %1 : !prim.tensor<[n], f32>
}

// -----

// A long sum is one parameter, where no term of it is needed alone.
// CHECK-LABEL: @long_sum
// CHECK: exec.dispatch @map_0 <[a+b+c+d+e+f+g+h+i]>
// CHECK: exec.kernel @map_0 <[p0]>
// CHECK: prim.unary exp %{{.*}} : !prim.tensor<[2*p0+1], f32>
!long = !prim.tensor<[2*(a+b+c+d+e+f+g+h+i)+1], f32>
func.func @long_sum(%x: !long) -> !long {
  %0 = prim.unary exp %x : !long
  return %0 : !long
}
