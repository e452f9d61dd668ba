// RUN: braze-opt %s --prim-update-rows --canonicalize | FileCheck %s

!table = !prim.tensor<[1000, 8], f32>
!rows = !prim.tensor<[4, 8], f32>
!places = !prim.tensor<[4, 8], i64>
!keys = !prim.tensor<[4], i64>
!scalar = !prim.tensor<[], f32>
!double = !prim.tensor<[], f64>

// CHECK-LABEL: @descend
// CHECK: prim.scatter by max {{.*}} -> !prim.tensor<[1000], i64>
// CHECK: prim.scatter by add {{.*}} -> !prim.tensor<[4, 8], f32>
// CHECK: prim.assert execution {{.*}} is not finite
// CHECK: prim.gather %arg0
// CHECK: %[[NEW:.*]] = prim.scatter %arg0
// CHECK-NEXT: return %[[NEW]]
func.func @descend(%table: !table, %keys: !keys, %rows: !rows, %rate: !double) -> (!table {prim.writes = 0}) {
  %0 = prim.constant(0.0 : f32) : !scalar
  %zeros = prim.broadcast %0 axes [] : (!scalar) -> !table
  %i = prim.broadcast %keys axes [0] : (!keys) -> !places
  %1 = prim.iota : !prim.tensor<[8], i64>
  %j = prim.broadcast %1 axes [1] : (!prim.tensor<[8], i64>) -> !places
  %sum = prim.scatter by add %zeros[%i, %j], %rows : (!table, !rows, !places, !places) -> !table
  %2 = prim.convert %rate : (!double) -> !scalar
  %3 = prim.broadcast %2 axes [] : (!scalar) -> !table
  %4 = prim.binary mul %sum, %3 : !table
  %5 = prim.binary add %table, %4 : !table
  return %5 : !table
}

// CHECK-LABEL: @also_whole
// CHECK-NOT: prim.gather
// CHECK: prim.binary add %arg0
func.func @also_whole(%table: !table, %keys: !keys, %rows: !rows) -> (!table {prim.writes = 0}, !table) {
  %0 = prim.constant(0.0 : f32) : !scalar
  %zeros = prim.broadcast %0 axes [] : (!scalar) -> !table
  %i = prim.broadcast %keys axes [0] : (!keys) -> !places
  %1 = prim.iota : !prim.tensor<[8], i64>
  %j = prim.broadcast %1 axes [1] : (!prim.tensor<[8], i64>) -> !places
  %sum = prim.scatter by add %zeros[%i, %j], %rows : (!table, !rows, !places, !places) -> !table
  %2 = prim.binary add %table, %sum : !table
  return %2, %sum : !table, !table
}

// The first columns of a square table are not rows.
!square = !prim.tensor<[64, 64], f32>
!columns = !prim.tensor<[64, 4], f32>
!cells = !prim.tensor<[64, 4], i64>

// CHECK-LABEL: @columns
// CHECK-NOT: prim.gather
// CHECK: prim.binary add %arg0
func.func @columns(%table: !square, %columns: !columns) -> (!square {prim.writes = 0}) {
  %0 = prim.constant(0.0 : f32) : !scalar
  %zeros = prim.broadcast %0 axes [] : (!scalar) -> !square
  %1 = prim.iota : !prim.tensor<[64], i64>
  %i = prim.broadcast %1 axes [0] : (!prim.tensor<[64], i64>) -> !cells
  %2 = prim.iota : !keys
  %j = prim.broadcast %2 axes [1] : (!keys) -> !cells
  %sum = prim.scatter by add %zeros[%i, %j], %columns : (!square, !columns, !cells, !cells) -> !square
  %3 = prim.binary add %table, %sum : !square
  return %3 : !square
}
