//===- PackedSequences.cpp - Packing and padding batches of sequences -----===//

#include "Rules/Families.h"
#include "Rules/Layers/Recurrent.h"

using namespace braze;
using namespace braze::rules;

Tensor Packing::pad(Tensor data, Tensor filler) const {
  requireAll(eq(sum(isPresent.to(DType::Int64), {0, 1}), data.size(0)),
             "the batch sizes do not fit the packed data");
  Tensor rows = unsqueeze(scan(Combine::Sum, sizes, 0) - sizes, 1) +
                iota(isPresent.shape(), 1);
  Tensor padded = indexSelect(data, 0, where(isPresent, rows, 0));
  return where(broadcastAt(isPresent, padded.shape(), 0), padded,
               fitNumber(filler, data.dtype()));
}

Tensor Packing::pack(Tensor padded, std::optional<Size> count) const {
  Shape flat = join({isPresent.numel()},
                    pick(padded.shape(), axisRange(2, padded.rank())));
  return indexSelect(reshape(padded, flat), 0,
                     findTrue(reshape(isPresent, {flat[0]}), count)[0]);
}

static std::tuple<Tensor, Tensor> packPadded(Tensor x, Tensor lengths,
                                             bool isBatchFirst) {
  expect(x.rank() >= 2, "expected a batch of sequences");
  x = isBatchFirst ? transpose(x, 0, 1) : x;
  Size batch = x.size(1);
  requireAtMost(1, x.numel(), "an empty tensor cannot be packed");
  lengths = matchShape(lengths, {batch});
  requireAll((lengths > 0) & (lengths <= x.size(0)),
             "a sequence cannot have the length {}", {lengths});
  requireAll(slice(lengths, 0, 0, batch - 1) >= slice(lengths, 0, 1, batch - 1),
             "the lengths must fall");
  Size steps = readCount(slice(lengths, 0, 0, 1));
  Tensor sizes = sum((iota({steps, 1}) < lengths).to(DType::Int64), {1});
  return {Packing(sizes, batch).pack(slice(x, 0, 0, steps)), sizes};
}

static std::tuple<TensorRef, Tensor> padPacked(Tensor data, Tensor sizes,
                                               bool isBatchFirst, Scalar filler,
                                               Size length) {
  Size steps = sizes.size(0);
  requireAtMost(1, steps, "a sequence cannot be empty");
  if (isKnownAtMost(length, 0))
    length = steps;
  requireAtMost(steps, length, "sequences of length {} do not fit {}",
                {steps, length});
  sizes = updateSlice(full({length}, 0, DType::Int64), sizes, {0});
  Packing packing(sizes, readCount(maximum(slice(sizes, 0, 0, 1), 0)));
  Tensor padded = packing.pad(data, filler);
  return {
      TensorRef(isBatchFirst ? transpose(padded, 0, 1) : padded, std::nullopt),
      sum(packing.isPresent.to(DType::Int64), {0})};
}

void rules::addPackedSequenceRules(RuleSet &rules) {
  rules.add("_pack_padded_sequence", packPadded);
  rules.add("_pad_packed_sequence", padPacked);
}
