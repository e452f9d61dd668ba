// RUN: braze-opt %s --exec-advance-writes | FileCheck %s

!row = !prim.tensor<[64], f32>

exec.kernel @add <[]> {
^bb0(%x: !row, %y: !row):
  %0 = prim.binary add %x, %y : !row
  prim.yield %0 : !row
}

// Each update follows its gradient, and the last use of the old weight.
// CHECK-LABEL: @backward
// CHECK-NEXT: %[[OF_SECOND:.*]] = exec.dispatch @add <[]>(%arg2, %arg2)
// CHECK-NEXT: %[[OF_INPUT:.*]] = exec.dispatch @add <[]>(%arg1, %arg2)
// CHECK-NEXT: exec.dispatch @add <[]>(%arg1, %[[OF_SECOND]])
// CHECK-NEXT: %[[OF_FIRST:.*]] = exec.dispatch @add <[]>(%[[OF_INPUT]], %arg2)
// CHECK-NEXT: exec.dispatch @add <[]>(%arg0, %[[OF_FIRST]])
func.func @backward(%first: !row, %second: !row, %x: !row)
    -> (!row {prim.writes = 0}, !row {prim.writes = 1}) {
  %ofSecond = exec.dispatch @add <[]>(%x, %x) : (!row, !row) -> !row
  %ofInput = exec.dispatch @add <[]>(%second, %x) : (!row, !row) -> !row
  %ofFirst = exec.dispatch @add <[]>(%ofInput, %x) : (!row, !row) -> !row
  %0 = exec.dispatch @add <[]>(%first, %ofFirst) : (!row, !row) -> !row
  %1 = exec.dispatch @add <[]>(%second, %ofSecond) : (!row, !row) -> !row
  return %0, %1 : !row, !row
}
