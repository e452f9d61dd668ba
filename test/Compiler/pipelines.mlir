// RUN: braze-opt %s --braze-to-prim --braze-to-legal=arch=x86-64-v3 --braze-to-exec > %t
// RUN: FileCheck %s --check-prefix=EXEC < %t
// RUN: braze-opt %t --braze-to-code=arch=x86-64-v3 | FileCheck %s --check-prefix=CODE
// RUN: not braze-opt %s --braze-to-legal=device=abacus 2>&1 | FileCheck %s --check-prefix=DEVICE

// A linear layer and its activation are one launch, on weights that @prepare packs.
// EXEC-LABEL: func.func @forward
// EXEC: %[[RESULT:.*]] = exec.result 0 : !prim.tensor<[n, 64], f32>
// EXEC-NEXT: exec.launch @packed_contraction_0 <[n]>(%arg0, %{{.*}}, %[[RESULT]])
// EXEC-NEXT: return
// EXEC-LABEL: func.func @prepare

// CODE: module @device
// CODE: llvm.func @kernel_0
// CODE-COUNT-48: llvm.intr.fmuladd{{.*}} -> vector<8xf32>
// CODE: module @host
// CODE: llvm.func @entry_forward

// DEVICE: there is no back end for the device 'abacus'
func.func @forward(%a: !prim.tensor<[n, 32], f32>) -> !aten.value {
  %b = prim.weight "weight" : !prim.tensor<[64, 32], f32>
  %x = aten.tensor %a : !prim.tensor<[n, 32], f32>
  %weight = aten.tensor %b : !prim.tensor<[64, 32], f32>
  %0 = aten.call "linear"(%x, %weight)
  %1 = aten.call "relu_"(%0) writes [0]
  return %1 : !aten.value
}
