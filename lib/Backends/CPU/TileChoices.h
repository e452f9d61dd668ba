//===- TileChoices.h - Choosing a tile's code at run time -------*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CPU_TILECHOICES_H
#define BRAZE_BACKENDS_CPU_TILECHOICES_H

#include "braze/Codegen/LoopNest.h"

namespace braze::cpu {

/// Generates `body` for a whole panel and for a partial last one. It is given
/// the panel, and how many of the `columns` lie in it.
inline void choosePanel(codegen::LoopNest &nest, Size panel, int64_t columns,
                        int64_t width, function_ref<void(Size, int64_t)> body) {
  int64_t whole = columns / width;
  codegen::Val number = nest.evaluate(panel);
  if (whole)
    nest.when(number < double(whole),
              [&] { body(nest.bindInScope(number, whole), width); });
  if (columns % width)
    nest.when(eq(number, double(whole)), [&] { body(whole, columns % width); });
}

/// Generates `body` for each of the rising `heights`. The least one that holds
/// `rows` runs.
inline void chooseHeight(codegen::LoopNest &nest, Size rows,
                         ArrayRef<int64_t> heights,
                         function_ref<void(int64_t)> body) {
  int64_t covered = 0;
  for (int64_t height : heights) {
    if (height <= covered)
      continue;
    codegen::Val count = nest.evaluate(rows);
    nest.when((count > double(covered)) & (count < double(height + 1)),
              [&] { body(height); });
    covered = height;
  }
}

/// The `height` rows of a tile that starts at `first`, in a matrix of `rows`
/// rows. Those from `end` on repeat the one before `end`.
inline Index bindRows(codegen::LoopNest &nest, Size first, int64_t height,
                      Size end, Size rows) {
  Index tile;
  for (int64_t i = 0; i < height; ++i)
    tile.push_back(
        nest.bindInScope(nest.evaluate(min(first + i, end - 1)), rows));
  return tile;
}

} // namespace braze::cpu

#endif // BRAZE_BACKENDS_CPU_TILECHOICES_H
