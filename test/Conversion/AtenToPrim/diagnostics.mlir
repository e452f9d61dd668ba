// RUN: braze-opt %s --convert-aten-to-prim --split-input-file --verify-diagnostics

// Every missing op is reported, and nothing that merely follows from one.
func.func @missing(%a: !prim.tensor<[2], f32>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[2], f32>
  // expected-error @+1 {{aten::linalg_eig is unsupported: it has no rule}}
  %0 = aten.call "linalg_eig"(%x)
  %1 = aten.call "matmul"(%0, %x)
  // expected-error @+1 {{mylib::warp is unsupported: it has no rule}}
  %2 = aten.call "mylib::warp"(%1)
  return %2 : !aten.value
}

// -----

func.func @declined(%a: !prim.tensor<[2], f32>, %b: !prim.tensor<[], i1>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[2], f32>
  %text = aten.constant "text"
  // expected-error @+1 {{no rule takes the operands (a tensor, text)}}
  %0 = aten.call "relu"(%x, %text)
  // expected-error @+1 {{it writes to an argument of the model}}
  %1 = aten.call "relu_"(%x) writes [0]
  %half = aten.opaque "a tensor of type Half"
  // expected-error @+1 {{it uses a tensor of type Half}}
  %2 = aten.call "relu"(%half)
  %list = aten.list[] {frozen}
  // expected-error @+1 {{it changes a container that outlives the call}}
  %3 = aten.call "append.t"(%list, %x) writes [0]

  %flag = aten.tensor %b : !prim.tensor<[], i1>
  %condition = aten.call "Bool.Tensor"(%flag)
  // expected-error @+1 {{prim::If is unsupported: its condition is known only at run time}}
  aten.if %condition -> 0 {
    aten.yield
  } else {
    aten.yield
  }
  %limit = aten.constant 1000000
  // expected-error @+1 {{its number of iterations is known only at run time}}
  aten.loop %limit while %condition() -> 0 {
  ^bb0(%i: !aten.value):
    aten.yield %condition
  }
  %true = aten.constant true
  // expected-error @+1 {{it runs more than 4096 times}}
  aten.loop %limit while %true() -> 0 {
  ^bb0(%i: !aten.value):
    aten.yield %true
  }
  return %x : !aten.value
}

// -----

// Nothing runs after an op that is sure to raise.
func.func @invalid(%a: !prim.tensor<[2, 3], f32>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[2, 3], f32>
  // expected-error @+1 {{aten::mm fails: shapes [2, 3] and [2, 3] cannot be multiplied}}
  %0 = aten.call "mm"(%x, %x)
  %1 = aten.call "mylib::warp"(%x)
  return %1 : !aten.value
}

// -----

func.func @raises() -> !aten.value {
  %message = aten.constant "expected 4D input"
  // expected-error @+1 {{the model fails: expected 4D input}}
  aten.raise %message
  return %message : !aten.value
}

// -----

func.func @returns_a_module() -> !aten.value {
  %module = aten.opaque "a module"
  // expected-error @+1 {{the model returns a module}}
  return %module : !aten.value
}

// -----

// expected-error @+1 {{needs one block whose arguments are tensors}}
func.func @untyped(%x: !aten.value) -> !aten.value {
  return %x : !aten.value
}

// -----

// expected-error @+1 {{must return one !aten.value}}
func.func @two_results() -> (!aten.value, !aten.value) {
  %0 = aten.constant 1
  return %0, %0 : !aten.value, !aten.value
}
