// RUN: braze-opt %s --prim-verify --split-input-file --verify-diagnostics

// expected-error @+1 {{from tensors to tensors}}
func.func @f(%x: i32) {
  return
}

// -----

// expected-error @+1 {{has an argument of size 2*n}}
func.func @f(%x: !prim.tensor<[2*n], f32>) {
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{is not a primitive}}
  %0 = aten.constant 1
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{uses 'n', which is unbound}}
  %0 = prim.iota : !prim.tensor<[n], i64>
  return
}

// -----

func.func @f(%x: !prim.tensor<[n], f32>, %count: !prim.tensor<[], i64>) {
  // expected-error @+1 {{binds 'n' a second time}}
  prim.to_size %count as <n> : !prim.tensor<[], i64>
  return
}

// -----

func.func @f() {
  prim.if <1> binds <[t]> {
    // expected-error @+1 {{uses 't', which is unbound}}
    prim.yield sizes <[t]>
  } else {
    prim.yield sizes <[0]>
  }
  return
}

// -----

// expected-error @+1 {{takes a complex tensor, and not its pairs}}
func.func @f(%x: !prim.tensor<[2], complex<f32>>) {
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{gives a complex tensor}}
  %0 = prim.weight "w" : !prim.tensor<[2], complex<f32>>
  return
}
