// RUN: braze-opt %s --exec-assign-buffers | FileCheck %s

!row = !prim.tensor<[4], f32>
!part = !prim.tensor<[n], f32>

exec.kernel @update <[p0]> {
^bb0(%x: !row, %y: !prim.tensor<[p0], f32>):
  %0 = prim.update_slice %x, %y starts <[0]> steps [1] : (!row, !prim.tensor<[p0], f32>) -> !row
  prim.yield %0 : !row
}

// The update waits for no check, also in a branch.
// CHECK-LABEL: @at_once
// CHECK-NOT: exec.copy
// CHECK: exec.launch @update <[n]>(%arg0, %arg1)
// CHECK-NOT: exec.copy
// CHECK: prim.require
// CHECK-NEXT: return
func.func @at_once(%x: !row {prim.expendable}, %y: !part) -> (!row {prim.writes = 0}) {
  %0 = prim.if <n> binds <[]> : !row {
    %1 = exec.dispatch @update <[n]>(%x, %y) : (!row, !part) -> !row
    prim.yield %1 : !row
  } else {
    prim.yield %x : !row
  }
  prim.require input <n-1>, "empty" <[]>
  return %0 : !row
}

// CHECK-LABEL: @old_value_lives_on
// CHECK: exec.copy %arg0
// CHECK-NOT: exec.launch @update <[n]>(%arg0
func.func @old_value_lives_on(%x: !row {prim.expendable}, %y: !part) -> (!row, !row {prim.writes = 0}) {
  %0 = exec.dispatch @update <[n]>(%x, %y) : (!row, !part) -> !row
  return %x, %0 : !row, !row
}

// CHECK-LABEL: @not_written
// CHECK: exec.copy %arg0
// CHECK-NOT: exec.launch @update <[n]>(%arg0
func.func @not_written(%x: !row {prim.expendable}, %y: !part) -> !row {
  %0 = exec.dispatch @update <[n]>(%x, %y) : (!row, !part) -> !row
  return %0 : !row
}
