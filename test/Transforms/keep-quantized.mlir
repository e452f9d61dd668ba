// RUN: braze-opt %s --keep-quantized=arch=x86-64-v3+vnni --canonicalize --hoist-weights | FileCheck %s

!rows = !prim.tensor<[n, 64], f32>
!bytes = !prim.tensor<[n, 64], ui8>
!codes = !prim.tensor<[64, 64], i8>
!square = !prim.tensor<[64, 64], f32>
!vector = !prim.tensor<[64], f32>

// CHECK-LABEL: @both_sides
// CHECK: exec.prepared {{.*}} : !prim.tensor<[64, 64], i8>
// CHECK: prim.matmul {{.*}} -> !prim.tensor<[n, 64], i32>
// CHECK: prim.binary mul
func.func @both_sides(%x: !bytes) -> !rows {
  %codes = prim.weight "codes" : !codes
  %scales = prim.weight "scales" : !vector
  %floats = prim.convert %codes : (!codes) -> !square
  %spread = prim.broadcast %scales axes [1] : (!vector) -> !square
  %w = prim.binary mul %floats, %spread : !square
  %left = prim.convert %x : (!bytes) -> !rows
  %0 = prim.matmul %left, %w : (!rows, !square) -> !rows
  return %0 : !rows
}

// CHECK-LABEL: @given_zero
// CHECK: prim.assert execution {{.*}} "a zero point lies outside the range of its codes"
// CHECK: prim.matmul {{.*}} -> !prim.tensor<[n, 64], i32>
func.func @given_zero(%x: !bytes, %zero: !prim.tensor<[], i32>) -> !rows {
  %codes = prim.weight "codes" : !codes
  %scales = prim.weight "scales" : !vector
  %wide = prim.convert %codes : (!codes) -> !square
  %spread = prim.broadcast %scales axes [1] : (!vector) -> !square
  %w = prim.binary mul %wide, %spread : !square
  %floats = prim.convert %x : (!bytes) -> !rows
  %number = prim.convert %zero : (!prim.tensor<[], i32>) -> !prim.tensor<[], f32>
  %zeros = prim.broadcast %number axes [] : (!prim.tensor<[], f32>) -> !rows
  %centred = prim.binary sub %floats, %zeros : !rows
  %step = prim.constant(0.5 : f32) : !prim.tensor<[], f32>
  %steps = prim.broadcast %step axes [] : (!prim.tensor<[], f32>) -> !rows
  %left = prim.binary mul %centred, %steps : !rows
  %0 = prim.matmul %left, %w : (!rows, !square) -> !rows
  return %0 : !rows
}

// CHECK-LABEL: @nibbles
// CHECK: prim.dequantize {{.*}} zeros {{.*}}, !prim.tensor<[4, 2, 16], f32>, !prim.tensor<[4, 2, 16], ui8>)
func.func @nibbles(%x: !rows) -> !rows {
  %codes = prim.weight "small" {prim.bounds = array<i64: -8, 7>} : !codes
  %scales = prim.weight "scales" : !vector
  %floats = prim.convert %codes : (!codes) -> !square
  %spread = prim.broadcast %scales axes [1] : (!vector) -> !square
  %w = prim.binary mul %floats, %spread : !square
  %0 = prim.matmul %x, %w : (!rows, !square) -> !rows
  return %0 : !rows
}

// No kernel takes a scale for each term, but the codes are still stored as they are.
// CHECK-LABEL: @scaled_along_the_depth
// CHECK: exec.prepared {{.*}} : !prim.tensor<[64, 64], i8>
// CHECK: prim.matmul {{.*}} -> !prim.tensor<[n, 64], f32>
// CHECK-LABEL: @prepare
// CHECK: prim.assert input {{.*}} "the model was compiled for a 'small' from -8 to 7"
func.func @scaled_along_the_depth(%x: !rows) -> !rows {
  %codes = prim.weight "codes" : !codes
  %scales = prim.weight "scales" : !vector
  %floats = prim.convert %codes : (!codes) -> !square
  %spread = prim.broadcast %scales axes [0] : (!vector) -> !square
  %w = prim.binary mul %floats, %spread : !square
  %0 = prim.matmul %x, %w : (!rows, !square) -> !rows
  return %0 : !rows
}
