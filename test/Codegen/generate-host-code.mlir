// RUN: braze-opt %s --generate-host-code --split-input-file --verify-diagnostics | FileCheck %s

exec.kernel @check <[p0]> attributes {tasks = #prim.size<1>, work = #prim.size<p0+5>} {
^bb0(%x: !prim.tensor<[p0], i1>):
  prim.assert execution %x, "" : !prim.tensor<[p0], i1>
  prim.yield
}

// Two launches are two rows of one table, and each has its own site.
// CHECK: module @host attributes {exec.launches = {{\[}}["check", "model.py:3, in encoder", "assert"], ["check", "", "assert"]], exec.sites = {{\[}}[true, "first", "model.py:3, in encoder"], [false, "second", ""]]}
// CHECK: @launches_0(dense<[0, 6, 0, 1, 3, 5, 2, 0, 3, 0, 0, 0, 0, 0, 0, 0, 3, 0, 0, 6, 0, 1, 3, 5, 2, 0, 3, 0, 0, 1, 0, 1, 0, 0, 3, 0]>
// CHECK: func.func @entry_forward(%arg0: !llvm.ptr, %arg1: !llvm.ptr)
// CHECK: llvm.call
// CHECK-NOT: llvm.call
func.func @forward(%x: !exec.buffer {exec.tensor = !prim.tensor<[n], i1>}) {
  exec.launch @check <[n]>(%x) blame input "first" loc("encoder"("/src/model.py":3:0))
  exec.launch @check <[n]>(%x) blame execution "second" loc(unknown)
  return
}

// -----

// expected-error @+1 {{has no code yet}}
exec.kernel @count <[]> {
  %0 = prim.iota : !prim.tensor<[2], i64>
  prim.yield %0 : !prim.tensor<[2], i64>
}

func.func @forward() {
  %0 = exec.result 0 : !prim.tensor<[2], i64>
  exec.launch @count <[]>(%0)
  return
}

// -----

func.func @unplanned() {
  // expected-error @+1 {{cannot run on the host}}
  %0 = exec.alloc <64>
  return
}
