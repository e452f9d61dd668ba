// RUN: braze-opt %s --canonicalize | FileCheck %s

!row = !prim.tensor<[n], f32>
!empty = !prim.tensor<[0], f32>
!matrix = !prim.tensor<[n, 4], f32>
!turned = !prim.tensor<[4, n], f32>

// CHECK-LABEL: @views_of_the_whole
// CHECK-NEXT: return %arg0
func.func @views_of_the_whole(%x: !matrix) -> !matrix {
  %0 = prim.broadcast %x axes [0, 1] : (!matrix) -> !matrix
  %1 = prim.reshape %0 : (!matrix) -> !matrix
  %2 = prim.transpose %1 [0, 1] : (!matrix) -> !matrix
  %3 = prim.slice %2 starts <[0, 0]> steps [1, 1] : (!matrix) -> !matrix
  return %3 : !matrix
}

// CHECK-LABEL: @reshapes_compose
// CHECK-NEXT: %[[RESULT:.*]] = prim.reshape %arg0
// CHECK-NEXT: return %[[RESULT]]
func.func @reshapes_compose(%x: !matrix) -> !turned {
  %0 = prim.reshape %x : (!matrix) -> !prim.tensor<[4*n], f32>
  %1 = prim.reshape %0 : (!prim.tensor<[4*n], f32>) -> !turned
  return %1 : !turned
}

// CHECK-LABEL: @transposes_cancel
// CHECK-NEXT: return %arg0
func.func @transposes_cancel(%x: !matrix) -> !matrix {
  %0 = prim.transpose %x [1, 0] : (!matrix) -> !turned
  %1 = prim.transpose %0 [1, 0] : (!turned) -> !matrix
  return %1 : !matrix
}

// CHECK-LABEL: @moving_a_unit_axis_moves_nothing
// CHECK-NEXT: prim.reshape %arg0
func.func @moving_a_unit_axis_moves_nothing(%x: !prim.tensor<[n, 1], f32>) -> !prim.tensor<[1, n], f32> {
  %0 = prim.transpose %x [1, 0] : (!prim.tensor<[n, 1], f32>) -> !prim.tensor<[1, n], f32>
  return %0 : !prim.tensor<[1, n], f32>
}

// CHECK-LABEL: @slices_compose
// CHECK-NEXT: prim.slice %arg0 starts <[3]> steps [6]
func.func @slices_compose(%x: !prim.tensor<[20], f32>) -> !prim.tensor<[3], f32> {
  %0 = prim.slice %x starts <[1]> steps [2] : (!prim.tensor<[20], f32>) -> !prim.tensor<[9], f32>
  %1 = prim.slice %0 starts <[1]> steps [3] : (!prim.tensor<[9], f32>) -> !prim.tensor<[3], f32>
  return %1 : !prim.tensor<[3], f32>
}

// CHECK-LABEL: @a_slice_finds_its_part
// CHECK: %[[ACROSS:.*]] = prim.slice
// CHECK-NEXT: return %arg1, %[[ACROSS]]
func.func @a_slice_finds_its_part(%x: !row, %y: !row) -> (!row, !row) {
  %0 = prim.concat %x, %y axis 0 : (!row, !row) -> !prim.tensor<[2*n], f32>
  %1 = prim.slice %0 starts <[n]> steps [1] : (!prim.tensor<[2*n], f32>) -> !row
  %2 = prim.slice %0 starts <[0]> steps [2] : (!prim.tensor<[2*n], f32>) -> !row
  return %1, %2 : !row, !row
}

// CHECK-LABEL: @an_empty_slice_reads_nothing
// CHECK-NOT: prim.slice
// CHECK: return
func.func @an_empty_slice_reads_nothing(%x: !row) -> !empty {
  %0 = prim.slice %x starts <[0]> steps [1] : (!row) -> !empty
  return %0 : !empty
}

// A broadcast stays outermost, through every other view.
// CHECK-LABEL: @broadcasts_absorb_views
// CHECK-NEXT: %[[RESULT:.*]] = prim.broadcast %arg0 axes [2] : {{.*}} -> !prim.tensor<[1, 2, n], f32>
// CHECK-NEXT: return %[[RESULT]]
func.func @broadcasts_absorb_views(%x: !row) -> !prim.tensor<[1, 2, n], f32> {
  %0 = prim.broadcast %x axes [0] : (!row) -> !matrix
  %1 = prim.transpose %0 [1, 0] : (!matrix) -> !turned
  %2 = prim.slice %1 starts <[1, 0]> steps [1, 1] : (!turned) -> !prim.tensor<[2, n], f32>
  %3 = prim.reshape %2 : (!prim.tensor<[2, n], f32>) -> !prim.tensor<[1, 2, n], f32>
  return %3 : !prim.tensor<[1, 2, n], f32>
}

// CHECK-LABEL: @broadcasts_compose
// CHECK-NEXT: prim.broadcast %arg0 axes [1]
// CHECK-NEXT: return
func.func @broadcasts_compose(%x: !row) -> !prim.tensor<[3, n, 4], f32> {
  %0 = prim.broadcast %x axes [0] : (!row) -> !matrix
  %1 = prim.broadcast %0 axes [1, 2] : (!matrix) -> !prim.tensor<[3, n, 4], f32>
  return %1 : !prim.tensor<[3, n, 4], f32>
}

// CHECK-LABEL: @updates_of_all_and_of_nothing
// CHECK-NEXT: return %arg1, %arg0
func.func @updates_of_all_and_of_nothing(%x: !row, %y: !row, %none: !empty) -> (!row, !row) {
  %0 = prim.update_slice %x, %y starts <[0]> steps [1] : (!row, !row) -> !row
  %1 = prim.update_slice %x, %none starts <[0]> steps [1] : (!row, !empty) -> !row
  return %0, %1 : !row, !row
}

// CHECK-LABEL: @empty_parts_drop_out
// CHECK-NEXT: %[[BOTH:.*]] = prim.concat %arg0, %arg0 axis 0
// CHECK-NEXT: return %arg0, %[[BOTH]]
func.func @empty_parts_drop_out(%x: !row, %none: !empty) -> (!row, !prim.tensor<[2*n], f32>) {
  %0 = prim.concat %none, %x axis 0 : (!empty, !row) -> !row
  %1 = prim.concat %x, %none, %x axis 0 : (!row, !empty, !row) -> !prim.tensor<[2*n], f32>
  return %0, %1 : !row, !prim.tensor<[2*n], f32>
}

// CHECK-LABEL: @reducing_one_element
// CHECK-NEXT: prim.reshape %arg0
func.func @reducing_one_element(%x: !prim.tensor<[n, 1], f32>) -> !row {
  %0 = prim.reduce max %x axes [1] : (!prim.tensor<[n, 1], f32>) -> !row
  return %0 : !row
}

// CHECK-LABEL: @reducing_a_concatenation
// CHECK-NEXT: %[[FIRST:.*]] = prim.reduce add %arg0
// CHECK-NEXT: %[[SECOND:.*]] = prim.reduce add %arg1
// CHECK-NEXT: prim.binary add %[[FIRST]], %[[SECOND]]
func.func @reducing_a_concatenation(%x: !row, %y: !row) -> !prim.tensor<[], f32> {
  %0 = prim.concat %x, %y axis 0 : (!row, !row) -> !prim.tensor<[2*n], f32>
  %1 = prim.reduce add %0 axes [0] : (!prim.tensor<[2*n], f32>) -> !prim.tensor<[], f32>
  return %1 : !prim.tensor<[], f32>
}
