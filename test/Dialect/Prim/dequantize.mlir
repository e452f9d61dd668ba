// RUN: braze-opt %s --split-input-file --verify-diagnostics | FileCheck %s
// RUN: braze-opt %s --split-input-file --verify-diagnostics --legalize-for-device=without=dequantize \
// RUN:   | FileCheck %s --check-prefix=EXPANDED

!nibbles = !prim.tensor<[2, 8, 16, 4], ui8>
!scales = !prim.tensor<[2, 16], f32>
!steps = !prim.tensor<[2, 2, 16], ui8>

// CHECK: prim.dequantize %arg0 scales %arg1 steps %arg2 zeros %arg2
// EXPANDED-NOT: prim.dequantize
// EXPANDED: prim.binary shr
// EXPANDED: prim.slice {{.*}} -> !prim.tensor<[40, 20], f32>
func.func @nibbles(%codes: !nibbles, %scales: !scales, %steps: !steps) -> !prim.tensor<[40, 20], f32> {
  %0 = prim.dequantize %codes scales %scales steps %steps zeros %steps
      : (!nibbles, !scales, !steps, !steps) -> !prim.tensor<[40, 20], f32>
  return %0 : !prim.tensor<[40, 20], f32>
}

// -----

func.func @wide_codes(%codes: !prim.tensor<[1, 4, 8], i32>) {
  // expected-error @+1 {{needs float matrices, and panels of floats or bytes}}
  %0 = prim.dequantize %codes : (!prim.tensor<[1, 4, 8], i32>) -> !prim.tensor<[4, 8], f32>
  return
}

// -----

func.func @too_few_panels(%codes: !prim.tensor<[1, 4, 8], f16>) {
  // expected-error @+1 {{needs the operand types '!prim.tensor<[2, 4, 8], f16>'}}
  %0 = prim.dequantize %codes : (!prim.tensor<[1, 4, 8], f16>) -> !prim.tensor<[4, 9], f32>
  return
}
