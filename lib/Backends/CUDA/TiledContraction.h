//===- TiledContraction.h - A contraction, cut into tiles -------*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CUDA_TILEDCONTRACTION_H
#define BRAZE_BACKENDS_CUDA_TILEDCONTRACTION_H

#include "braze/Codegen/ContractionShape.h"

namespace braze::cuda {

/// A composite around a convolution, which has its input stored with the
/// channels last.
inline constexpr llvm::StringLiteral storedImageName = "tiled_convolution";

/// The number of multiprocessors that the estimates of time assume.
inline constexpr int64_t typicalProcessors = 108;

/// Which operands `mma.sync` may multiply.
struct TensorCores {
  bool take(DType operands) const {
    return isHalf(operands) ? onHalves
                            : operands == DType::Float32 && onFloat32;
  }

  bool onHalves = false, onFloat32 = false;
};

/// The one of `candidates` that is `wanted`, such as "64x32", and else the one
/// that is estimated to take the fewest cycles.
auto chooseTile(const auto &candidates, StringRef wanted,
                const auto &estimateCycles) {
  return std::ranges::min(candidates, {}, [&](const auto &tile) {
    double cycles = estimateCycles(tile);
    bool isWanted =
        wanted == (Twine(tile.rows) + "x" + Twine(tile.columns)).str();
    return isWanted && cycles < HUGE_VAL ? -1 : cycles;
  });
}

/// A matmul or a convolution, with what the choice of its tiles depends on.
struct TiledContraction : codegen::ContractionShape {
  explicit TiledContraction(Operation *op);

  /// Shallow sums and narrow groups would leave most of a tile empty.
  bool suitsTiles() const;
  /// Whether it is a matmul whose time goes to reading its right side.
  bool hasFewRows() const {
    constexpr int64_t mostRows = 4;
    return isa<prim::MatmulOp>(op) && rows.isConstant() &&
           rows.getValue() <= mostRows;
  }
  /// The likely number of tiles of this size in the result.
  double guessTiles(int64_t tileRows, int64_t tileColumns) const;

  /// The op, or the composite around it, as the rest of the kernel sees it.
  Operation *anchor;
  DType operandType;
  /// Overrides the choice of a tile, for tuning and tests.
  StringRef wantedTile;
};

} // namespace braze::cuda

#endif // BRAZE_BACKENDS_CUDA_TILEDCONTRACTION_H
