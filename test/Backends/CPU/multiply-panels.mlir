// RUN: braze-opt %s --cpu-multiply-panels=arch=x86-64-v3 | FileCheck %s
// RUN: not braze-opt %s --cpu-multiply-panels=arch=x86-64-v2+vnni 2>&1 | FileCheck %s --check-prefix=VNNI

// VNNI: only x86-64-v3 and x86-64-v4 take +vnni

!rows = !prim.tensor<[n, 64], f32>
!matrix = !prim.tensor<[64, 16], f32>
!result = !prim.tensor<[n, 16], f32>
!bytes = !prim.tensor<[1, 32, 16, 2], i8>
!scales = !prim.tensor<[1, 16], f32>
!steps = !prim.tensor<[1, 1, 16], ui8>

// The rows are rounded to 16 bits, group by group.
// CHECK-LABEL: @bytes
// CHECK: %[[TOP:.*]] = prim.reduce max
// CHECK: %[[CODES:.*]] = prim.convert {{.*}} -> !prim.tensor<[n, 1, 64], i16>
// CHECK: prim.composite "panel_product"(%[[TOP]], %[[CODES]], %arg1, %arg2, %arg3)
func.func @bytes(%x: !rows, %codes: !bytes, %scales: !scales, %steps: !steps) -> !result {
  %w = prim.dequantize %codes scales %scales steps %steps : (!bytes, !scales, !steps) -> !matrix
  %0 = prim.matmul %x, %w : (!rows, !matrix) -> !result
  return %0 : !result
}

// CHECK-LABEL: @halves
// CHECK: prim.composite "packed_contraction"(%arg0, %arg1)
func.func @halves(%x: !rows, %codes: !prim.tensor<[1, 64, 16], bf16>) -> !result {
  %w = prim.dequantize %codes : (!prim.tensor<[1, 64, 16], bf16>) -> !matrix
  %0 = prim.matmul %x, %w : (!rows, !matrix) -> !result
  return %0 : !result
}
