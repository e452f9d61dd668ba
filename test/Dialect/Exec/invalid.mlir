// RUN: braze-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{must yield a tensor or end in an assertion}}
exec.kernel @k <[]> {
  prim.yield
}

// -----

// expected-error @+1 {{uses 'n', which is no parameter}}
exec.kernel @k <[]> {
  %0 = prim.iota : !prim.tensor<[n], i64>
  prim.yield %0 : !prim.tensor<[n], i64>
}

// -----

// expected-error @+1 {{must update its first argument, and not read it}}
exec.kernel @k <[]> {
^bb0(%x: !prim.tensor<[2], f32>):
  %0 = prim.update_slice %x, %x starts <[0]> steps [1] : (!prim.tensor<[2], f32>, !prim.tensor<[2], f32>) -> !prim.tensor<[2], f32>
  prim.yield %0 : !prim.tensor<[2], f32>
}

// -----

exec.kernel @k <[]> {
^bb0(%x: !prim.tensor<[2], f32>):
  // expected-error @+1 {{must be the last op of its kernel}}
  %0 = prim.scan add %x axis 0 : !prim.tensor<[2], f32>
  %1 = prim.unary neg %0 : !prim.tensor<[2], f32>
  prim.yield %1 : !prim.tensor<[2], f32>
}

// -----

exec.kernel @k <[]> {
  // expected-error @+1 {{cannot be part of a kernel}}
  %0 = prim.weight "w" : !prim.tensor<[2], f32>
  prim.yield %0 : !prim.tensor<[2], f32>
}

// -----

func.func @f() {
  // expected-error @+1 {{names no kernel}}
  exec.launch @missing <[]>()
  return
}

// -----

exec.kernel @k <[]> {
  %0 = prim.iota : !prim.tensor<[2], i64>
  prim.yield %0 : !prim.tensor<[2], i64>
}

func.func @f() {
  // expected-error @+1 {{does not match its kernel's sizes and arguments}}
  exec.launch @k <[]>()
  return
}

// -----

exec.kernel @k <[]> {
^bb0(%x: !prim.tensor<[], i1>):
  prim.assert execution %x, "" : !prim.tensor<[], i1>
  prim.yield
}

func.func @f(%x: !exec.buffer) {
  // expected-error @+1 {{needs a message exactly if its kernel is a check}}
  exec.launch @k <[]>(%x)
  return
}

// -----

func.func @call_out(%x: !exec.buffer) {
  // expected-error @+1 {{needs a result, and a type for each buffer}}
  exec.call_out 0(%x) : []
  return
}

// -----

// expected-error @+1 {{has several outputs, and so must be a map of one shape}}
exec.kernel @k <[]> {
  %0 = prim.iota : !prim.tensor<[2], i64>
  %1 = prim.iota : !prim.tensor<[3], i64>
  prim.yield %0, %1 : !prim.tensor<[2], i64>, !prim.tensor<[3], i64>
}
