// RUN: braze-opt %s --exec-verify --split-input-file --verify-diagnostics

// expected-error @+1 {{needs one block, and no results}}
func.func @f(%x: !exec.buffer) -> !exec.buffer {
  return %x : !exec.buffer
}

// -----

// expected-error @+1 {{does not say what argument 0 holds}}
func.func @f(%x: !exec.buffer) {
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{cannot run on the host}}
  %0 = exec.alloc <64>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{uses 'n', which is unbound}}
  %0 = exec.segment 0, <4*n>
  return
}

// -----

func.func @f() {
  exec.commit
  // expected-error @+1 {{can fail, and comes after exec.commit}}
  %0 = exec.segment 0, <4>
  return
}
