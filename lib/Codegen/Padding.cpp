//===- Padding.cpp - A convolution's padding, as a tensor -----------------===//

#include "braze/Codegen/Padding.h"

using namespace braze;
using namespace braze::prim;

Value codegen::padInput(Builder &builder, ConvolutionOp op, Value input,
                        Value filler, Size channels) {
  Shape filter = shapeOf(op.getFilter()), result = shapeOf(op),
        kept = shapeOf(input);
  Shape padded = kept, starts(kept.size(), 0), skipped = starts;
  for (auto [i, padding] : llvm::enumerate(op.getPadding())) {
    Size reach = (result[i + 1] - 1) * op.getStrides()[i] +
                 (filter[i] - 1) * op.getDilations()[i] + 1;
    starts[i + 1] = std::max<int64_t>(padding, 0);
    skipped[i + 1] = min(std::max<int64_t>(-padding, 0), kept[i + 1]);
    kept[i + 1] = kept[i + 1] - skipped[i + 1];
    padded[i + 1] = max(kept[i + 1] + starts[i + 1], reach);
  }
  padded.back() = max(padded.back(), channels);
  Value inside = builder.slice(input, skipped, kept);
  if (!filler || padded == kept)
    return builder.pad(inside, starts, padded);
  return builder.updateSlice(builder.broadcast(filler, padded, {}), inside,
                             starts);
}

Value codegen::rebuildUnpadded(Builder &builder, Operation *contraction,
                               Value left, Value right) {
  auto op = dyn_cast<ConvolutionOp>(contraction);
  if (!op)
    return builder.matmul(left, right);
  return builder.emit<ConvolutionOp>(
      op.getType().withDType(getComputeType(dtypeOf(left))), left, right,
      op.getStrides(), op.getDilations(), Axes(op.getPadding().size(), 0),
      op.getGroups());
}
