// RUN: braze-opt %s --braze-to-prim --split-input-file | FileCheck %s

// A loop on a growing tensor carries its size.
// CHECK-LABEL: @grows
// CHECK: prim.loop <{{.*}}> binds <{{\[}}[[SIZE:v[0-9]+]], t0]> = <[n, 0]>(%arg0)
// CHECK: prim.concat
// CHECK: prim.yield sizes <[2*[[SIZE]], t0+1]>
func.func @grows(%a: !prim.tensor<[n], f32>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[n], f32>
  %limit = aten.call "numel"(%x)
  %true = aten.constant true
  %axis = aten.constant 0
  %last = aten.loop %limit while %true(%x) {
  ^bb0(%i: !aten.value, %carried: !aten.value):
    %twice = aten.list[%carried, %carried]
    %next = aten.call "cat"(%twice, %axis)
    aten.yield %true, %next
  }
  return %last : !aten.value
}

// -----

// A weight that is written, here on one path only, becomes state.
// CHECK-LABEL: @state
// CHECK-SAME: %arg1: !prim.tensor<[2], f32> {prim.name = "total", prim.state}
// CHECK-SAME: -> (!prim.tensor<[2], f32> {prim.writes = 1 : i64})
// CHECK: prim.to_size %{{.*}} as <s0>
// CHECK-NEXT: %[[NEW:.*]] = prim.if <s0>
// CHECK-NEXT: prim.unary neg %arg1
// CHECK: else
// CHECK-NEXT: prim.yield %arg1
// CHECK: return %[[NEW]]
func.func @state(%a: !prim.tensor<[], i1>) -> !aten.value {
  %flag = aten.tensor %a : !prim.tensor<[], i1>
  %weight = prim.weight "total" : !prim.tensor<[2], f32>
  %total = aten.tensor %weight : !prim.tensor<[2], f32>
  %condition = aten.call "Bool.Tensor"(%flag)
  aten.if %condition -> 0 {
    %0 = aten.call "neg_"(%total) writes [0]
    aten.yield
  } else {
    aten.yield
  }
  %none = aten.constant unit
  return %none : !aten.value
}
