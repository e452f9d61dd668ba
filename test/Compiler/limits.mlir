// RUN: braze-opt %s --braze-to-prim --split-input-file --verify-diagnostics
// RUN: %python -c "print('module {' * 1001)" | not braze-opt 2>&1 | FileCheck %s

// CHECK: error: <stdin>: line 1 is nested deeper than the limit of 1000

func.func @list() -> !aten.value {
  %count = aten.constant 1000000
  %list = aten.list[%count]
  // expected-error @+1 {{it makes a list that is longer than the limit of 65536}}
  %long = aten.call "mul.left_t"(%list, %count)
  return %long : !aten.value
}

// -----

func.func @cycle() -> !aten.value {
  %list = aten.list[]
  // expected-error @+1 {{its containers are nested deeper than the limit of 100}}
  %same = aten.call "append.t"(%list, %list)
  %none = aten.constant unit
  return %none : !aten.value
}

// -----

func.func @string() -> !aten.value {
  %count = aten.constant 30
  %true = aten.constant true
  %text = aten.constant "a"
  %last = aten.loop %count while %true(%text) {
  ^bb0(%i: !aten.value, %carried: !aten.value):
    // expected-error @+1 {{it makes a string that is longer than the limit of 1048576 bytes}}
    %next = aten.call "add.str"(%carried, %carried)
    aten.yield %true, %next
  }
  return %last : !aten.value
}

// -----

func.func @loop() -> !aten.value {
  %count = aten.constant 5000
  %true = aten.constant true
  %text = aten.constant "a"
  // expected-error @+2 {{a variable takes values of more than 8 kinds}}
  // expected-error @+1 {{it must be unrolled, and runs more often than the limit of 4096 times}}
  %last = aten.loop %count while %true(%text) {
  ^bb0(%i: !aten.value, %carried: !aten.value):
    %next = aten.call "add.str"(%carried, %text)
    aten.yield %true, %next
  }
  return %last : !aten.value
}

// -----

func.func @grown() -> !aten.value {
  %count = aten.constant 20000000
  %true = aten.constant true
  %list = aten.list[%count]
  // expected-error @+1 {{it grows a list that is longer than the limit of 16777216}}
  %last = aten.loop %count while %true(%list) {
  ^bb0(%i: !aten.value, %carried: !aten.value):
    %next = aten.call "append.t"(%carried, %i)
    aten.yield %true, %next
  }
  return %count : !aten.value
}
