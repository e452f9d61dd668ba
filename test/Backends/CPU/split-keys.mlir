// RUN: braze-opt %s --cpu-split-keys=arch=x86-64-v3 | FileCheck %s

!scalar = !prim.tensor<[], f32>
!keys = !prim.tensor<[1, 2, k, 8], f16>

// CHECK-LABEL: @any_queries
// CHECK-NEXT: prim.if
// CHECK-NEXT: prim.composite "attended_parts"
// CHECK: prim.unary exp
// CHECK: else
// CHECK-NEXT: prim.attention
func.func @any_queries(%q: !prim.tensor<[1, 4, n, 8], f32>, %k: !keys, %scale: !scalar)
    -> !prim.tensor<[1, n, 4, 8], f32> {
  %0 = prim.attention %q, %k, %k scale %scale hiding skip
      : (!prim.tensor<[1, 4, n, 8], f32>, !keys, !keys, !scalar) -> !prim.tensor<[1, n, 4, 8], f32>
  return %0 : !prim.tensor<[1, n, 4, 8], f32>
}

// CHECK-LABEL: @many_queries
// CHECK-NEXT: prim.attention
func.func @many_queries(%q: !prim.tensor<[1, 4, 9, 8], f32>, %k: !keys, %scale: !scalar)
    -> !prim.tensor<[1, 9, 4, 8], f32> {
  %0 = prim.attention %q, %k, %k scale %scale hiding skip
      : (!prim.tensor<[1, 4, 9, 8], f32>, !keys, !keys, !scalar) -> !prim.tensor<[1, 9, 4, 8], f32>
  return %0 : !prim.tensor<[1, 9, 4, 8], f32>
}
