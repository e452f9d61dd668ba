// RUN: braze-opt %s --split-preparation=step-bytes=16 | FileCheck %s
// RUN: braze-opt %s --split-preparation | FileCheck %s --check-prefix=WHOLE

!row = !prim.tensor<[4], i64>

// Weights that meet share a step, and each step makes its own constants.
// CHECK: @prepare_0(%arg0: {{.*}} {prim.name = "a"}, %arg1: {{.*}} {prim.name = "c"})
// CHECK-SAME: {exec.offset = 64 : i64})
// CHECK-NEXT: prim.iota
// CHECK: @prepare_1(%arg0: {{.*}} {prim.name = "b"})
// CHECK-SAME: {exec.offset = 0 : i64})
// CHECK-NEXT: prim.iota
// CHECK-NEXT: prim.compare
// CHECK-NEXT: prim.assert
// CHECK-NOT: func.func
// WHOLE: func.func @prepare(
func.func @prepare(%a: !row {prim.name = "a"}, %b: !row {prim.name = "b"}, %c: !row {prim.name = "c"})
    -> (!row {exec.offset = 0}, !row {exec.offset = 64}) {
  %i = prim.iota : !row
  %0 = prim.binary add %a, %i : !row
  %1 = prim.binary mul %0, %c : !row
  %2 = prim.compare lt %b, %i : !row
  prim.assert execution %2, "too great" : !prim.tensor<[4], i1>
  return %b, %1 : !row, !row
}
