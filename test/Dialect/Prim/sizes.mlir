// RUN: braze-opt %s | braze-opt | FileCheck %s

// Sizes are read into one canonical form, and print as they parse.

// CHECK: @polynomials(!prim.tensor<[m*n+m+n+1, 2*m-1, 0], f32>)
func.func private @polynomials(!prim.tensor<[(n+1)*(1+m), m-1+m, n-n], f32>)

// CHECK: @division(!prim.tensor<[2*n+1, floordiv(n+1, 2), 1], ui8>)
func.func private @division(!prim.tensor<[floordiv(8*n+7, 4), floordiv(n+1, 2), mod(4*n+1, 2)], ui8>)

// A symbol is never negative, and an `int` may be.
// CHECK: @bounds(!prim.tensor<[n, max(0, int(v)), min(m, n)], i1>)
func.func private @bounds(!prim.tensor<[max(n, 0), max(int(v), 0), min(n, m)], i1>)
