//===- IntegerDots.h - Sums of products of small integers -------*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CPU_INTEGERDOTS_H
#define BRAZE_BACKENDS_CPU_INTEGERDOTS_H

#include "Target.h"
#include "braze/Codegen/CodeBuilder.h"

namespace braze::cpu {

/// Bitcasts `x` to elements of `dtype`, which may change the number of lanes.
codegen::Val regroup(codegen::Val x, DType dtype);

/// The 32 bits of `codes`, in every word of one of the target's vectors.
codegen::Val repeatWord(const Target &target, codegen::Val codes);

/// Multiplies `lhs` by `rhs`, and adds each run of adjacent products to the
/// wider lane of `sums` in the same place. It takes int16 to int32, or uint8
/// times int8 to int16, which must not overflow. With VNNI it also takes uint8
/// times int8 to int32, and with Arm's dot products int8 to int32.
codegen::Val addProducts(const Target &target, codegen::Val sums,
                         codegen::Val lhs, codegen::Val rhs);

} // namespace braze::cpu

#endif // BRAZE_BACKENDS_CPU_INTEGERDOTS_H
