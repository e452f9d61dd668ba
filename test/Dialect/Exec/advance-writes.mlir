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

exec.kernel @test <[]> {
^bb0(%x: !prim.tensor<[], i1>):
  prim.assert execution %x, "" : !prim.tensor<[], i1>
  prim.yield
}

// The checks keep their order, and the update then follows the last of them. A
// call out whose result is used stays where it is.
// CHECK-LABEL: @checked
// CHECK-NEXT: exec.dispatch @add
// CHECK-NEXT: %[[SUM:.*]] = prim.call_out "" 1()
// CHECK-NEXT: exec.dispatch @test {{.*}} "first"
// CHECK-NEXT: prim.call_out "" 2()
// CHECK-NEXT: exec.dispatch @add <[]>(%arg0, %[[SUM]])
// CHECK-NEXT: exec.dispatch @add <[]>(%[[SUM]], %[[SUM]])
func.func @checked(%weight: !row, %x: !row, %holds: !prim.tensor<[], i1>)
    -> (!row {prim.writes = 0}, !row, !row) {
  %early = exec.dispatch @add <[]>(%x, %x) : (!row, !row) -> !row
  %sum = prim.call_out "" 1() : () -> !row
  %late = exec.dispatch @add <[]>(%sum, %sum) : (!row, !row) -> !row
  %0 = exec.dispatch @add <[]>(%weight, %sum) : (!row, !row) -> !row
  exec.dispatch @test <[]>(%holds) blame execution "first" : (!prim.tensor<[], i1>) -> ()
  %verdict = prim.call_out "" 2() : () -> !row
  return %0, %early, %late : !row, !row, !row
}
