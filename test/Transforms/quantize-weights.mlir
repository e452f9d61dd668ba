// RUN: braze-opt %s --quantize-weights="format=int4 arch=x86-64-v3" --hoist-weights | FileCheck %s

!rows = !prim.tensor<[n, 64], f32>
!square = !prim.tensor<[64, 64], f32>
!ids = !prim.tensor<[n, 64], i64>

// The rounding is hoisted, and the widening is not.
// CHECK-LABEL: @product
// CHECK-COUNT-4: exec.prepared
// CHECK-NEXT: %[[W:.*]] = prim.dequantize {{.*}} zeros {{.*}} (!prim.tensor<[4, 8, 16, 4], ui8>,
// CHECK-NEXT: prim.matmul %arg0, %[[W]]
func.func @product(%x: !rows) -> !rows {
  %w = prim.weight "w" : !square
  %0 = prim.matmul %x, %w : (!rows, !square) -> !rows
  return %0 : !rows
}

// A table keeps 8 bits, in one copy that the product shares.
// CHECK-LABEL: @tied
// CHECK: %[[TABLE:.*]] = prim.dequantize {{.*}} (!prim.tensor<[4, 32, 16, 2], i8>,
// CHECK-NEXT: prim.gather %[[TABLE]]
// CHECK-NEXT: prim.matmul %{{.*}}, %[[TABLE]]
func.func @tied(%rows: !ids) -> !rows {
  %table = prim.weight "table" : !square
  %i = prim.iota : !prim.tensor<[64], i64>
  %columns = prim.broadcast %i axes [1] : (!prim.tensor<[64], i64>) -> !ids
  %0 = prim.gather %table[%rows, %columns] : (!square, !ids, !ids) -> !rows
  %w = prim.transpose %table [1, 0] : (!square) -> !square
  %1 = prim.matmul %0, %w : (!rows, !square) -> !rows
  return %1 : !rows
}

// CHECK-LABEL: @small_exact_or_given
// CHECK-NOT: prim.dequantize
// CHECK-LABEL: @prepare
func.func @small_exact_or_given(%x: !rows, %y: !square) -> !prim.tensor<[n, 8], f32> {
  %w = prim.weight "router" : !prim.tensor<[64, 8], f32>
  %mask = prim.weight "mask" {prim.exact} : !square
  %masked = prim.matmul %x, %mask : (!rows, !square) -> !rows
  %0 = prim.matmul %masked, %y : (!rows, !square) -> !rows
  %1 = prim.matmul %0, %w : (!rows, !prim.tensor<[64, 8], f32>) -> !prim.tensor<[n, 8], f32>
  return %1 : !prim.tensor<[n, 8], f32>
}
