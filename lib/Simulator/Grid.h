//===- Grid.h - Runs one launch on the host ---------------------*- C++ -*-===//

#ifndef BRAZE_SIMULATOR_GRID_H
#define BRAZE_SIMULATOR_GRID_H

#include "Drivers/CUDA/CudaApi.h"
#include "braze/Runtime/KernelCounts.h"
#include "braze/Runtime/SimABI.h"

#include <optional>
#include <span>
#include <string>

namespace braze::runtime::sim {

/// What a kernel did that would have crashed or hung a GPU.
struct Fault {
  cuda::Result result;
  std::string message;
};

struct Grid {
  const BrazeSimKernel &kernel;
  int64_t blocks, threads, sharedBytes;
  std::span<const int64_t> parameters, limits;
  /// If `counts` is set, the launch adds to it, and runs at most
  /// `countedBlocks` blocks, evenly spread over the grid.
  KernelCounts *counts;
  int64_t countedBlocks;
};

/// Blocks run on all cores. Within a block, the order of the warps and of their
/// lanes varies, and shared memory starts as NaNs, so that races show.
std::optional<Fault> runGrid(const Grid &grid);

} // namespace braze::runtime::sim

#endif // BRAZE_SIMULATOR_GRID_H
