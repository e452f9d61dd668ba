// RUN: braze-opt %s --exec-plan-arena | FileCheck %s

// CHECK-LABEL: @reuses_dead_buffers
// CHECK-NEXT: %[[ARENA:.*]] = exec.segment 0, <256>
// CHECK: exec.view %[[ARENA]] + <0>
// CHECK: exec.view %[[ARENA]] + <128>
// CHECK: exec.view %[[ARENA]] + <0>
func.func @reuses_dead_buffers() {
  %a = exec.alloc <100>
  %b = exec.alloc <100>
  exec.copy %a to %b, <100>
  %c = exec.alloc <100>
  exec.copy %b to %c, <100>
  return
}

// CHECK-LABEL: @a_loop_keeps_outer_buffers_alive
// CHECK-NEXT: exec.segment 0, <128>
func.func @a_loop_keeps_outer_buffers_alive(%x: !exec.buffer) {
  %outer = exec.alloc <64>
  prim.loop <3-t> binds <[t]> = <[0]>() : () -> () {
    exec.copy %outer to %x, <64>
    %inner = exec.alloc <64>
    exec.copy %x to %inner, <64>
    prim.yield sizes <[t+1]>
  }
  return
}

// CHECK-LABEL: @a_size_from_data_opens_a_segment
// CHECK-NEXT: exec.segment 0, <64*n>
// CHECK: exec.read
// CHECK-NEXT: %[[LATER:.*]] = exec.segment 1, <128*s>
// CHECK-NEXT: exec.view %[[LATER]] + <0>
func.func @a_size_from_data_opens_a_segment() {
  %a = exec.alloc <64*n>
  exec.read %a as <s>
  %b = exec.alloc <128*s>
  return
}
