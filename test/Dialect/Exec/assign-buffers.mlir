// RUN: braze-opt %s --exec-assign-buffers --split-input-file --verify-diagnostics | FileCheck %s

!row = !prim.tensor<[4], f32>

exec.kernel @negate <[]> {
^bb0(%x: !row):
  %0 = prim.unary neg %x : !row
  prim.yield %0 : !row
}

exec.kernel @update <[]> {
^bb0(%x: !row, %y: !row):
  %0 = prim.update_slice %x, %y starts <[3]> steps [-1] : (!row, !row) -> !row
  prim.yield %0 : !row
}

// CHECK-LABEL: @updates_in_place_in_the_result
// CHECK: %[[RESULT:.*]] = exec.result 0
// CHECK-NEXT: exec.launch @negate <[]>(%arg0, %[[RESULT]])
// CHECK-NEXT: exec.launch @update <[]>(%[[RESULT]], %arg0)
// CHECK-NEXT: return
func.func @updates_in_place_in_the_result(%x: !row) -> !row {
  %0 = exec.dispatch @negate <[]>(%x) : (!row) -> !row
  %1 = exec.dispatch @update <[]>(%0, %x) : (!row, !row) -> !row
  return %1 : !row
}

// CHECK-LABEL: @copies_a_base_that_lives_on
// CHECK: %[[BASE:.*]] = exec.result 0
// CHECK: %[[COPY:.*]] = exec.result 1
// CHECK-NEXT: exec.copy %[[BASE]] to %[[COPY]], <16>
// CHECK-NEXT: exec.launch @update <[]>(%[[COPY]], %arg0)
func.func @copies_a_base_that_lives_on(%x: !row) -> (!row, !row) {
  %0 = exec.dispatch @negate <[]>(%x) : (!row) -> !row
  %1 = exec.dispatch @update <[]>(%0, %x) : (!row, !row) -> !row
  return %0, %1 : !row, !row
}

// CHECK-LABEL: @swaps_through_temporaries
// CHECK: exec.copy %arg0 to %[[A:.*]], <16>
// CHECK: exec.copy %arg1 to %[[B:.*]], <16>
// CHECK: prim.loop
// CHECK: exec.copy %[[B]] to %[[OLD_B:.*]], <16>
// CHECK: exec.copy %[[A]] to %[[OLD_A:.*]], <16>
// CHECK-NEXT: exec.copy %[[OLD_B]] to %[[A]]
// CHECK-NEXT: exec.copy %[[OLD_A]] to %[[B]]
func.func @swaps_through_temporaries(%x: !row, %y: !row) -> !row {
  %0:2 = prim.loop <3-t> binds <[t]> = <[0]>(%x, %y) : (!row, !row) -> (!row, !row) {
  ^bb0(%a: !row, %b: !row):
    prim.yield sizes <[t+1]> %b, %a : !row, !row
  }
  return %0#0 : !row
}

// A tensor whose size depends on the path has a segment of its own.
// CHECK-LABEL: @crosses_a_branch
// CHECK: %[[FIRST:.*]] = exec.segment 0, <16>
// CHECK-NEXT: exec.copy %arg0 to %[[FIRST]]
// CHECK: %[[SECOND:.*]] = exec.segment 0, <4*n>
// CHECK-NEXT: exec.copy %arg1 to %[[SECOND]]
// CHECK: exec.segment 0, <4*m>
func.func @crosses_a_branch(%x: !row, %y: !prim.tensor<[n], f32>) -> !prim.tensor<[m], f32> {
  %0 = prim.if <n-5> binds <[m]> : !prim.tensor<[m], f32> {
    prim.yield sizes <[4]> %x : !row
  } else {
    prim.yield sizes <[n]> %y : !prim.tensor<[n], f32>
  }
  return %0 : !prim.tensor<[m], f32>
}

// -----

func.func @unfused() {
  // expected-error @+1 {{is not part of a kernel}}
  %0 = prim.iota : !prim.tensor<[2], i64>
  return
}

// -----

// expected-error @+1 {{needs one block whose arguments are tensors}}
func.func private @declared()

// -----

!row = !prim.tensor<[4], f32>

exec.kernel @negate <[]> {
^bb0(%x: !row):
  %0 = prim.unary neg %x : !row
  prim.yield %0 : !row
}

exec.kernel @mirror <[]> {
^bb0(%x: !row):
  %0 = prim.slice %x starts <[3]> steps [-1] : (!row) -> !row
  prim.yield %0 : !row
}

// CHECK-LABEL: @overwrites_after_the_last_check
// CHECK: %[[EARLY:.*]] = exec.result 0
// CHECK-NEXT: exec.launch @negate <[]>(%arg0, %[[EARLY]])
// CHECK-NEXT: prim.require
// CHECK-NEXT: exec.commit
// CHECK-NEXT: exec.launch @negate <[]>(%arg1, %arg1)
// CHECK-NEXT: %[[MIRRORED:.*]] = exec.alloc
// CHECK-NEXT: exec.launch @mirror <[]>(%arg2, %[[MIRRORED]])
// CHECK-NEXT: exec.copy %[[MIRRORED]] to %arg2
// CHECK-NEXT: return
func.func @overwrites_after_the_last_check(%x: !row, %y: !row, %z: !row, %n: !prim.tensor<[n], f32>)
    -> (!row {prim.writes = 0}, !row {prim.writes = 1}, !row {prim.writes = 2}) {
  %0 = exec.dispatch @negate <[]>(%x) : (!row) -> !row
  prim.require input <n-1>, "empty" <[]>
  %1 = exec.dispatch @negate <[]>(%y) : (!row) -> !row
  %2 = exec.dispatch @mirror <[]>(%z) : (!row) -> !row
  return %0, %1, %2 : !row, !row, !row
}

// CHECK-LABEL: @keeps_an_old_value_that_is_read_later
// CHECK-NOT: exec.commit
func.func @keeps_an_old_value_that_is_read_later(%x: !row) -> (!row, !row {prim.writes = 0}) {
  %0 = exec.dispatch @negate <[]>(%x) : (!row) -> !row
  %1 = exec.dispatch @mirror <[]>(%x) : (!row) -> !row
  return %1, %0 : !row, !row
}

exec.kernel @butterfly <[]> {
^bb0(%x: !row, %y: !row):
  %0 = prim.binary add %x, %y : !row
  %1 = prim.binary sub %x, %y : !row
  prim.yield %0, %1 : !row, !row
}

// CHECK-LABEL: @overwrites_two_arguments_at_once
// CHECK: exec.commit
// CHECK-NEXT: exec.launch @butterfly <[]>(%arg0, %arg1, %arg1, %arg0)
// CHECK-NEXT: return
func.func @overwrites_two_arguments_at_once(%x: !row, %y: !row) -> (!row {prim.writes = 1}, !row {prim.writes = 0}) {
  %0:2 = exec.dispatch @butterfly <[]>(%x, %y) : (!row, !row) -> (!row, !row)
  return %0#0, %0#1 : !row, !row
}

// CHECK-LABEL: @gives_a_dead_buffer_to_one_output
// CHECK: exec.launch @negate <[]>(%arg0, %[[DEAD:.*]])
// CHECK-NEXT: %[[OTHER:.*]] = exec.result 1
// CHECK-NEXT: exec.launch @butterfly <[]>(%[[DEAD]], %arg0, %[[DEAD]], %[[OTHER]])
func.func @gives_a_dead_buffer_to_one_output(%x: !row) -> (!row, !row) {
  %0 = exec.dispatch @negate <[]>(%x) : (!row) -> !row
  %1:2 = exec.dispatch @butterfly <[]>(%0, %x) : (!row, !row) -> (!row, !row)
  return %1#0, %1#1 : !row, !row
}
