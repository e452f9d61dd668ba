//===- SharedTile.cpp - A matrix in swizzled shared memory ----------------===//

#include "SharedTile.h"

#include "Intrinsics.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cuda;

/// `ldmatrix` can transpose only halves.
static bool isReadByWord(const SharedTile &tile) {
  return !tile.runsAlongDepth && !isHalf(tile.dtype);
}

Size SharedTile::locate(Size line, Size column) const {
  // The banks hold this many pieces side by side.
  constexpr int64_t bankPieces = 8;
  LoopNest &nest = threads.getNest();
  int64_t lanes = getPieceLanes(dtype),
          span = std::min(length / lanes, bankPieces);
  // A warp that reads by word takes two pieces from each of four lines.
  Size key = mod(floorDiv(line, bankPieces / span) *
                     (isReadByWord(*this) ? 2 : 1),
                 span),
       piece = floorDiv(column, lanes), low = mod(piece, span);
  Val swizzled = nest.at(nest.depthOf({key, low}), [&] {
    return nest.evaluate(low) ^ nest.evaluate(key);
  });
  return start + line * length +
         (floorDiv(piece, span) * span + nest.bind(swizzled, span)) * lanes +
         mod(column, lanes);
}

Vals SharedTile::loadFragments(bool isLeft, Size position, Size k) const {
  LoopNest &nest = threads.getNest();
  // The four registers are the quarters of a block of the matrix.
  auto locateQuarter = [&](Size quarter, Size across, Size along) {
    Size minor = mod(quarter, 2), major = floorDiv(quarter, 2);
    Size ownPosition = position + (isLeft ? minor : major) * fragmentColumns,
         ownK = k + (isLeft ? major : minor) * getPieceLanes(dtype);
    return runsAlongDepth ? locate(ownPosition + across, ownK + along)
                          : locate(ownK + across, ownPosition + along);
  };
  Size thread = threads.getThread();
  if (isReadByWord(*this)) {
    Vals words;
    for (int64_t quarter = 0; quarter < 4; ++quarter)
      words.push_back(
          nest.load(memory, DType::Int32,
                    locateQuarter(quarter, getFragmentMember(thread),
                                  getFragmentGroup(thread))));
    return words;
  }
  // For `ldmatrix`, each group of eight lanes gives the addresses of the lines
  // of one quarter.
  Value line = nest.address(
      memory, dtype,
      locateQuarter(floorDiv(mod(thread, warpLanes), 8), mod(thread, 8), 0));
  return nvvm::callForFour(
      nest.getBuilder(),
      runsAlongDepth ? nvvm::loadMatrices : nvvm::loadMatricesTransposed,
      DType::Int32,
      nvvm::castPointer(nest.getBuilder(), line, nvvm::sharedAddressSpace));
}
