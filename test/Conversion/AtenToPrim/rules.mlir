// RUN: braze-opt %s --braze-to-prim | FileCheck %s

// Promotion and broadcasting become explicit.
// CHECK-LABEL: @add
// CHECK: prim.convert %arg0 : (!prim.tensor<[n, 1], i64>) -> !prim.tensor<[n, 1], f32>
// CHECK: prim.broadcast %{{.*}} axes [0]
// CHECK: prim.broadcast %arg1 axes [1]
// CHECK: prim.binary add %{{.*}} : !prim.tensor<[n, 3], f32>
func.func @add(%a: !prim.tensor<[n, 1], i64>, %b: !prim.tensor<[3], f32>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[n, 1], i64>
  %y = aten.tensor %b : !prim.tensor<[3], f32>
  %0 = aten.call "add.Tensor"(%x, %y)
  return %0 : !aten.value
}

// CHECK-LABEL: @view
// CHECK-NOT: prim.require
// CHECK: prim.reshape %arg0 : (!prim.tensor<[n, m, 6], f32>) -> !prim.tensor<[3*m*n, 2], f32>
func.func @view(%a: !prim.tensor<[n, m, 6], f32>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[n, m, 6], f32>
  %any = aten.constant -1
  %two = aten.constant 2
  %shape = aten.list[%any, %two]
  %0 = aten.call "view"(%x, %shape)
  return %0 : !aten.value
}

// What cannot be proved equal is checked at run time.
// CHECK-LABEL: @unproved
// CHECK: prim.require execution <min(-m+n, m-n)>, "a tensor has size {} along dimension 0
func.func @unproved(%a: !prim.tensor<[n], f32>, %b: !prim.tensor<[m], f32>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[n], f32>
  %y = aten.tensor %b : !prim.tensor<[m], f32>
  %0 = aten.call "mul"(%x, %y)
  return %0 : !aten.value
}

// CHECK-LABEL: @mask
// CHECK-SAME: -> !prim.tensor<[s0], f32>
// CHECK: prim.to_size %{{.*}} as <s0>
// CHECK: prim.scan add
// CHECK: prim.scatter
// CHECK: prim.gather %arg0
func.func @mask(%a: !prim.tensor<[n], f32>, %b: !prim.tensor<[n], i1>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[n], f32>
  %mask = aten.tensor %b : !prim.tensor<[n], i1>
  %indices = aten.list[%mask]
  %0 = aten.call "index.Tensor"(%x, %indices)
  return %0 : !aten.value
}

// CHECK-LABEL: @scatter_add
// CHECK: prim.assert execution %{{.*}}, "index {} is out of bounds for size {}"(%arg1, %{{.*}})
// CHECK: %[[USED:.*]] = prim.slice %arg0
// CHECK: prim.scatter by add %arg0[%arg1], %[[USED]]
func.func @scatter_add(%a: !prim.tensor<[5], f32>, %b: !prim.tensor<[3], i64>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[5], f32>
  %index = aten.tensor %b : !prim.tensor<[3], i64>
  %axis = aten.constant 0
  %0 = aten.call "scatter_add"(%x, %axis, %index, %x)
  return %0 : !aten.value
}

// CHECK-LABEL: @nan_to_num
// CHECK-DAG: prim.constant(-3.40282347E+38 : f32)
// CHECK-DAG: prim.constant(3.40282347E+38 : f32)
// CHECK-DAG: prim.compare ne %arg0, %arg0
// CHECK-COUNT-3: prim.select
func.func @nan_to_num(%a: !prim.tensor<[5], f32>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[5], f32>
  %0 = aten.call "nan_to_num"(%x)
  return %0 : !aten.value
}

// A write through a view is pure, and the base's other names see it.
// CHECK-LABEL: @copy_into_a_slice
// CHECK: %[[NEW:.*]] = prim.update_slice %arg0, %{{.*}} starts <[1, 0]>
// CHECK-NEXT: return %[[NEW]]
func.func @copy_into_a_slice(%a: !prim.tensor<[4, n], f32>, %b: !prim.tensor<[n], f32>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[4, n], f32>
  %y = aten.tensor %b : !prim.tensor<[n], f32>
  %zero = aten.constant 0
  %one = aten.constant 1
  %own = aten.call "clone"(%x)
  %row = aten.call "select.int"(%own, %zero, %one)
  %0 = aten.call "copy_"(%row, %y) writes [0]
  return %own : !aten.value
}

// Known branches are taken, known loops run, and containers are described.
// CHECK-LABEL: @python
// CHECK-SAME: prim.structure = "{\22tuple\22:[\22tensor\22,\22number\22]}"
// CHECK-COUNT-2: prim.unary tanh
// CHECK-NOT: prim.unary
func.func @python(%a: !prim.tensor<[n, 2], f32>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[n, 2], f32>
  %rank = aten.call "dim"(%x)
  %two = aten.constant 2
  %isMatrix = aten.call "eq.int"(%rank, %two)
  %y = aten.if %isMatrix {
    %last = aten.loop %rank while %isMatrix(%x) {
    ^bb0(%i: !aten.value, %carried: !aten.value):
      %next = aten.call "tanh"(%carried)
      aten.yield %isMatrix, %next
    }
    aten.yield %last
  } else {
    %never = aten.call "mylib::unknown"(%x)
    aten.yield %never
  }
  %0 = aten.tuple(%y, %rank)
  return %0 : !aten.value
}

// Causal attention is a band, and takes no mask.
// CHECK-LABEL: func.func @causal
// CHECK: prim.attention %arg0, %arg0, %arg0 scale %{{[0-9]+}} hiding skip {ahead = #prim.size<0>, safe}
func.func @causal(%arg: !prim.tensor<[1, 2, n, 4], f32>) -> !aten.value {
  %x = aten.tensor %arg : !prim.tensor<[1, 2, n, 4], f32>
  %none = aten.constant unit
  %zero = aten.constant 0.0
  %true = aten.constant true
  %y = aten.call "scaled_dot_product_attention"(%x, %x, %x, %none, %zero, %true, %none)
  return %y : !aten.value
}

// The three gradients are parts of one result.
// CHECK-LABEL: func.func @attention_gradient
// CHECK: prim.composite "attention_gradient"{{.*}} {causal = array<i64: 1>, drops = array<i64: 1>} {{.*}} -> !prim.tensor<[24*n], f32>
func.func @attention_gradient(%arg: !prim.tensor<[1, 2, n, 4], f32>, %counter: !prim.tensor<[], i64>) -> !aten.value {
  %x = aten.tensor %arg : !prim.tensor<[1, 2, n, 4], f32>
  %end = aten.tensor %counter : !prim.tensor<[], i64>
  %none = aten.constant unit
  %half = aten.constant 0.5
  %true = aten.constant true
  %y = aten.call "_scaled_dot_product_attention_backward"(%x, %x, %end, %x, %x, %x, %none, %half, %true, %none, %true)
  return %y : !aten.value
}

// An LSTM's loop also fills its tape, where the gates replace the input's products.
// CHECK-LABEL: func.func @trained_lstm
// CHECK: %[[DRIVEN:.*]] = prim.matmul {{.*}} -> !prim.tensor<[n, 1, 4], f32>
// CHECK: :5 = prim.loop {{.*}}, %[[DRIVEN]], %{{.*}}) :
func.func @trained_lstm(%frames: !prim.tensor<[n, 1, 1], f32>, %first: !prim.tensor<[1, 1, 1], f32>, %column: !prim.tensor<[4, 1], f32>) -> !aten.value {
  %x = aten.tensor %frames : !prim.tensor<[n, 1, 1], f32>
  %state = aten.tensor %first : !prim.tensor<[1, 1, 1], f32>
  %weight = aten.tensor %column : !prim.tensor<[4, 1], f32>
  %name = aten.constant "lstm"
  %none = aten.constant unit
  %false = aten.constant false
  %states = aten.list[%state, %state]
  %weights = aten.list[%weight, %weight]
  %y = aten.call "_recurrent_layer"(%name, %x, %none, %states, %weights, %false)
  return %y : !aten.value
}

// CHECK-LABEL: func.func @layer_norm_gradient
// CHECK: prim.composite "standardize_gradient"{{.*}} -> !prim.tensor<[n, 4], f32>
func.func @layer_norm_gradient(%rows: !prim.tensor<[n, 4], f32>, %column: !prim.tensor<[n, 1], f32>) -> !aten.value {
  %x = aten.tensor %rows : !prim.tensor<[n, 4], f32>
  %moment = aten.tensor %column : !prim.tensor<[n, 1], f32>
  %none = aten.constant unit
  %four = aten.constant 4
  %true = aten.constant true
  %false = aten.constant false
  %shape = aten.list[%four]
  %wanted = aten.list[%true, %false, %false]
  %y = aten.call "native_layer_norm_backward"(%x, %x, %shape, %moment, %moment, %none, %none, %wanted)
  return %y : !aten.value
}

// A filter whose channels vary multiplies the patches.
// CHECK-LABEL: func.func @varying_channels
// CHECK: prim.gather
// CHECK: prim.matmul {{.*}} -> !prim.tensor<[{{.*}}], f32>
func.func @varying_channels(%image: !prim.tensor<[2, n, 5], f32>, %weight: !prim.tensor<[4, n, 3], f32>) -> !aten.value {
  %x = aten.tensor %image : !prim.tensor<[2, n, 5], f32>
  %filter = aten.tensor %weight : !prim.tensor<[4, n, 3], f32>
  %none = aten.constant unit
  %one = aten.constant 1
  %ones = aten.list[%one]
  %y = aten.call "conv1d"(%x, %filter, %none, %ones, %ones, %ones, %one)
  return %y : !aten.value
}

// A size needs no tensor to be read from.
// CHECK-LABEL: @identity_matrix
// CHECK-SAME: -> !prim.tensor<[n+1, n+1], f32>
// CHECK-NOT: prim.require
// CHECK: prim.iota
// CHECK: prim.compare eq
func.func @identity_matrix(%a: !prim.tensor<[n], f32>) -> !aten.value {
  %size = aten.size <n+1>
  %none = aten.constant unit
  %0 = aten.call "eye"(%size, %none, %none, %none, %none)
  return %0 : !aten.value
}

// CHECK-LABEL: @same_size
// CHECK: prim.require execution <min(-m+n, m-n)>, "sizes differ"
func.func @same_size(%a: !prim.tensor<[n, 2], f32>, %b: !prim.tensor<[m, 2], f32>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[n, 2], f32>
  %y = aten.tensor %b : !prim.tensor<[m, 2], f32>
  %same = aten.call "is_same_size"(%x, %y)
  %message = aten.constant "sizes differ"
  aten.call "_assert_scalar"(%same, %message) -> 0
  return %x : !aten.value
}

// CHECK-LABEL: @all_close
// CHECK: prim.unary abs
// CHECK: prim.reduce and
func.func @all_close(%a: !prim.tensor<[n], f32>, %b: !prim.tensor<[n], f32>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[n], f32>
  %y = aten.tensor %b : !prim.tensor<[n], f32>
  %tolerance = aten.constant 1.0e-3
  %false = aten.constant false
  %0 = aten.call "allclose"(%x, %y, %tolerance, %tolerance, %false)
  return %0 : !aten.value
}

// CHECK-LABEL: @all_and_any
// CHECK: prim.reduce and
// CHECK: prim.reduce or
func.func @all_and_any(%a: !prim.tensor<[n], i1>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[n], i1>
  %all = aten.call "_is_all_true"(%x)
  %any = aten.call "_is_any_true"(%x)
  %both = aten.tuple(%all, %any)
  return %both : !aten.value
}
