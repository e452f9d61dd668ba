// RUN: braze-opt %s --convert-aten-to-prim --split-input-file --verify-diagnostics | FileCheck %s

// A complex tensor crosses the boundary as pairs.
// CHECK-LABEL: @conjugate
// CHECK-SAME: !prim.tensor<[n, 2], f32> {prim.complex}
// CHECK: prim.unary neg %{{.*}} : !prim.tensor<[n], f32>
func.func @conjugate(%a: !prim.tensor<[n], complex<f32>>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[n], complex<f32>>
  %0 = aten.call "conj"(%x)
  return %0 : !aten.value
}

// -----

// CHECK-LABEL: @fourier
// CHECK: prim.composite "rfft"
// CHECK: prim.composite "fft"
// CHECK: prim.composite "irfft"
func.func @fourier(%a: !prim.tensor<[n, 14], f32>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[n, 14], f32>
  %last = aten.constant 1
  %axes = aten.list[%last]
  %unscaled = aten.constant 0
  %length = aten.constant 14
  %true = aten.constant true
  %0 = aten.call "_fft_r2c"(%x, %axes, %unscaled, %true)
  %1 = aten.call "_fft_c2c"(%0, %axes, %unscaled, %true)
  %2 = aten.call "_fft_c2r"(%1, %axes, %unscaled, %length)
  return %2 : !aten.value
}

// -----

// CHECK-LABEL: @factorizations
// CHECK: prim.composite "householder"
// CHECK: prim.composite "reflect"
// CHECK: prim.composite "symmetric_eigen"
// CHECK: prim.composite "singular_values"
func.func @factorizations(%a: !prim.tensor<[n, 4, 4], f32>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[n, 4, 4], f32>
  %reduced = aten.constant "reduced"
  %lower = aten.constant "L"
  %true = aten.constant true
  %none = aten.constant unit
  %q, %r = aten.call "linalg_qr"(%x, %reduced) -> 2
  %w, %v = aten.call "_linalg_eigh"(%q, %lower, %true) -> 2
  %u, %s, %vh = aten.call "_linalg_svd"(%v, %true, %true, %none) -> 3
  return %s : !aten.value
}

// -----

// CHECK-LABEL: @suppression
// CHECK: prim.composite "suppress"
func.func @suppression(%a: !prim.tensor<[n, 4], f32>, %b: !prim.tensor<[n], f32>) -> !aten.value {
  %boxes = aten.tensor %a : !prim.tensor<[n, 4], f32>
  %scores = aten.tensor %b : !prim.tensor<[n], f32>
  %threshold = aten.constant 0.5
  %0 = aten.call "torchvision::nms"(%boxes, %scores, %threshold)
  return %0 : !aten.value
}

// -----

func.func @real_only(%a: !prim.tensor<[2, 2], complex<f32>>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[2, 2], complex<f32>>
  %reduced = aten.constant "reduced"
  // expected-error @+1 {{no rule takes the operands (a complex tensor, reduced)}}
  %q, %r = aten.call "linalg_qr"(%x, %reduced) -> 2
  return %q : !aten.value
}

// -----

func.func @either_side(%a: !prim.tensor<[m, n], f32>) -> !aten.value {
  %x = aten.tensor %a : !prim.tensor<[m, n], f32>
  %none = aten.constant unit
  %driver = aten.constant "gels"
  // expected-error @+1 {{the driver 'gels' needs to know which side is the longer}}
  %0:4 = aten.call "linalg_lstsq"(%x, %x, %none, %driver) -> 4
  return %0#0 : !aten.value
}
