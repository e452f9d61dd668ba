// RUN: braze-opt %s --cpu-choose-algorithms --canonicalize | FileCheck %s

!keys = !prim.tensor<[2, n], f32>
!order = !prim.tensor<[2, n], i64>
!one = !prim.tensor<[2, 1], i64>

// CHECK-LABEL: @whole
// CHECK-NEXT: prim.composite "first_in_order"(%arg0) fusion once {scratch = {{.*}} -> !prim.tensor<[2, n], i64>
func.func @whole(%x: !keys) -> !order {
  %0 = prim.sort %x axis 1 : (!keys) -> !order
  return %0 : !order
}

// The first few are selected, and only they are sorted.
// CHECK-LABEL: @first
// CHECK-NEXT: prim.composite "first_in_order"(%arg0) {{.*}} -> !prim.tensor<[2, 5], i64>
func.func @first(%x: !prim.tensor<[2, 900], f32>) -> !prim.tensor<[2, 5], i64> {
  %0 = prim.sort %x axis 1 : (!prim.tensor<[2, 900], f32>) -> !prim.tensor<[2, 900], i64>
  %1 = prim.slice %0 starts <[0, 0]> steps [1, 1] : (!prim.tensor<[2, 900], i64>) -> !prim.tensor<[2, 5], i64>
  return %1 : !prim.tensor<[2, 5], i64>
}

// CHECK-LABEL: @one_of_each_line
// CHECK: prim.composite "nth_in_order"(%arg0, %arg1)
func.func @one_of_each_line(%x: !keys, %places: !one) -> !one {
  %0 = prim.sort %x axis 1 : (!keys) -> !order
  %iota = prim.iota : !prim.tensor<[2], i64>
  %lines = prim.broadcast %iota axes [0] : (!prim.tensor<[2], i64>) -> !one
  %1 = prim.gather %0[%lines, %places] : (!order, !one, !one) -> !one
  return %1 : !one
}

// Each thread keeps the scores of a few queries.
!heads = !prim.tensor<[2, 4, n, 8], f32>
!number = !prim.tensor<[], f32>
!counter = !prim.tensor<[], i64>

// CHECK-LABEL: @trained_attention
// CHECK-NEXT: prim.composite "dropped_attention"{{.*}} scratch =
func.func @trained_attention(%x: !heads, %number: !number, %draws: !counter) -> !heads {
  %0 = prim.composite "dropped_attention"(%x, %x, %x, %number, %draws, %number) {causal = array<i64: 0>, drops = array<i64: 1>}
      : (!heads, !heads, !heads, !number, !counter, !number) -> !heads {
  ^bb0(%query: !heads, %key: !heads, %value: !heads, %scale: !number, %first: !counter, %chance: !number):
    prim.yield %value : !heads
  }
  return %0 : !heads
}
