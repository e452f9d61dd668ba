// RUN: braze-opt %s --form-kernels=join-maps | FileCheck %s
// RUN: braze-opt %s --braze-to-exec=join-maps | FileCheck %s --check-prefix=EXEC

!row = !prim.tensor<[4], f32>

// Two moments read one gradient, and the parameter reads both.
// CHECK-LABEL: @optimizer
// CHECK-NEXT: %[[NEW:.*]]:3 = exec.dispatch
// CHECK-NEXT: return %[[NEW]]#0, %[[NEW]]#1, %[[NEW]]#2
// EXEC-LABEL: @optimizer
// EXEC: exec.launch {{.*}}, %arg1, %arg2, %arg3)
// EXEC-NEXT: return
func.func @optimizer(%g: !row, %m: !row, %v: !row, %p: !row)
    -> (!row {prim.writes = 1}, !row {prim.writes = 2}, !row {prim.writes = 3}) {
  %0 = prim.binary add %m, %g : !row
  %1 = prim.binary max %v, %g : !row
  %2 = prim.binary div %0, %1 : !row
  %3 = prim.binary sub %p, %2 : !row
  return %0, %1, %3 : !row, !row, !row
}

// CHECK-LABEL: @stores_only_what_others_read
// CHECK-NEXT: :2 = exec.dispatch
// CHECK-NEXT: return
func.func @stores_only_what_others_read(%x: !row) -> (!row, !row) {
  %0 = prim.unary exp %x : !row
  %1 = prim.unary neg %0 : !row
  %2 = prim.unary sqrt %0 : !row
  return %1, %2 : !row, !row
}

// CHECK-LABEL: @reads_elsewhere
// CHECK-COUNT-2: %{{[0-9]+}} = exec.dispatch
func.func @reads_elsewhere(%x: !row) -> (!row, !row) {
  %0 = prim.unary exp %x : !row
  %1 = prim.slice %0 starts <[3]> steps [-1] : (!row) -> !row
  %2 = prim.binary add %1, %x : !row
  return %0, %2 : !row, !row
}

// CHECK-LABEL: @wanted_in_between
// CHECK-COUNT-3: %{{[0-9]+}} = exec.dispatch
func.func @wanted_in_between(%x: !row) -> (!row, !prim.tensor<[], f32>, !row) {
  %0 = prim.unary exp %x : !row
  %1 = prim.reduce add %0 axes [0] : (!row) -> !prim.tensor<[], f32>
  %2 = prim.unary neg %x : !row
  return %0, %1, %2 : !row, !prim.tensor<[], f32>, !row
}

// The update could not be made in place if the first map read its base later.
// CHECK-LABEL: @stays_before_an_update
// CHECK-COUNT-3: %{{[0-9]+}} = exec.dispatch
func.func @stays_before_an_update(%x: !row, %y: !row, %one: !prim.tensor<[1], f32>) -> (!row, !row, !row) {
  %0 = prim.binary add %x, %y : !row
  %1 = prim.update_slice %x, %one starts <[0]> steps [1] : (!row, !prim.tensor<[1], f32>) -> !row
  %2 = prim.unary neg %y : !row
  return %0, %1, %2 : !row, !row, !row
}
