// RUN: braze-opt %s --split-input-file --verify-diagnostics

func.func @f(%v: !aten.value) {
  // expected-error @+1 {{writes operand 1, which it lacks}}
  %0 = aten.call "relu_"(%v) writes [1]
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{needs unit, a bool, an i64, an f64 or a string}}
  %0 = aten.constant 1.0 : f32
  return
}

// -----

func.func @f(%x: i32) {
  // expected-error @+1 {{needs a !prim.tensor}}
  %0 = aten.tensor %x : i32
  return
}

// -----

func.func @f(%v: !aten.value) {
  // expected-error @+1 {{needs a field for each element}}
  %0 = aten.tuple(%v) {fields = []}
  return
}

// -----

func.func @f(%v: !aten.value) {
  // expected-error @+1 {{needs a value for each key}}
  %0 = aten.dict(%v)
  return
}

// -----

func.func @f(%v: !aten.value) {
  // expected-error @+1 {{needs each branch to yield its results}}
  %0 = aten.if %v {
    aten.yield %v
  } else {
    aten.yield
  }
  return
}

// -----

func.func @f(%v: !aten.value) {
  // expected-error @+1 {{needs a body that takes a counter}}
  aten.loop %v while %v() -> 0 {
    aten.yield %v
  }
  return
}
