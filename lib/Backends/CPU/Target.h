//===- Target.h - What the generators know of a processor -------*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CPU_TARGET_H
#define BRAZE_BACKENDS_CPU_TARGET_H

#include "braze/Codegen/NativeCode.h"

namespace braze::cpu {

/// The type in which most tuned generators compute.
inline constexpr DType real = DType::Float32;

struct Target {
  /// `arch` is "native", an x86-64 level or "aarch64", perhaps with "+vnni"
  /// or "+dotprod". For testing, `<arch>:<level>` takes the vectors and
  /// registers from the second, which LLVM then emulates.
  /// `<arch>:general` leaves every kernel to the general generator.
  static llvm::Expected<Target> parse(StringRef arch);
  /// Like `parse`, but reports an error on `op`.
  static FailureOr<Target> parseFor(Operation *op, StringRef arch);

  int64_t getLanes(DType dtype) const {
    return vectorBytes / getInfo(dtype).bytes;
  }
  /// The most rows that a tile of `vectors` columns can keep in registers.
  int64_t getTileRows(int64_t vectors) const;
  /// The width of panels that serve any number of rows.
  int64_t getPanelColumns() const {
    return registers / 8 * getLanes(DType::Float32);
  }
  /// The vectors in each panel of the packed right side of a contraction.
  int64_t choosePanelVectors(Size rows, Size columns, DType dtype) const;

  /// As `Backend::getCodeType`.
  std::optional<DType> getCodeType() const;
  /// As `Backend::sumsInShorts`.
  bool sumsInShorts() const {
    return getCodeType() == DType::Int16 && native.arch != "x86-64";
  }

  codegen::NativeTarget native;
  int64_t vectorBytes;
  int64_t registers;
  bool hasRounding;
  bool hasFma;
  /// The second-level cache of one core.
  int64_t cacheBytes;
  bool isTuned = true;
  /// Whether one instruction multiplies integers and adds to 32-bit sums.
  bool hasVnni = false;
  /// Whether Arm's `sdot` is available, which takes signed bytes on both sides.
  bool hasDotProducts = false;
  /// Whether the vectors or dot products are those of `<level>` in
  /// `<arch>:<level>`, and differ from what `<arch>` has.
  bool isEmulated = false;
};

} // namespace braze::cpu

#endif // BRAZE_BACKENDS_CPU_TARGET_H
