//===- Embedding.cpp - Table look-ups, single and by the bag --------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

using namespace braze;
using namespace braze::rules;

namespace {
enum class BagMode : uint8_t { Sum, Mean, Max };

/// The rows of a table that each bag has, and how it combines them.
class Bags {
public:
  Bags(Tensor table, Tensor indices, Tensor offsets, int64_t modeCode,
       std::optional<Tensor> weights, bool hasLastOffset,
       std::optional<int64_t> paddingIndex);

  Tensor combine() const;
  /// The gradients of each row that was looked up, and of its weight.
  std::pair<Tensor, Tensor> differentiate(Tensor gradient) const;

private:
  Tensor reduceBags(Combine combine, Tensor values) const;
  /// Gives each row its bag's value. Rows past a final offset get zeros.
  Tensor spread(Tensor values) const;
  Tensor countRows() const {
    return reduceBags(Combine::Sum, isCounted.to(DType::Int64));
  }

  BagMode mode;
  std::optional<Tensor> weights;
  Size count, bags;
  /// The size of every bag, if all are known to be equal, as with a 2-D input.
  std::optional<Size> each;
  Tensor rows = 0, bagOfRow = 0, isCounted = true;
};
} // namespace

Bags::Bags(Tensor table, Tensor indices, Tensor offsets, int64_t modeCode,
           std::optional<Tensor> givenWeights, bool hasLastOffset,
           std::optional<int64_t> paddingIndex)
    : mode(BagMode(modeCode)), each(offsets.asProgression()) {
  expectFloat(table);
  expect(table.rank() == 2 && indices.rank() == 1 && offsets.rank() == 1 &&
             !isFloat(offsets.dtype()) && modeCode >= 0 && modeCode <= 2,
         "expected a matrix, vectors of indices and offsets, and a mode");
  Size given = offsets.size(0);
  count = indices.size(0);
  bags = given - int(hasLastOffset);
  requireShape({bags});
  if (each && bags * *each != count)
    each.reset();
  if (!each) {
    offsets = offsets.to(DType::Int64);
    if (given != 0) {
      Tensor bounds = concat({offsets, full({1}, count, DType::Int64)}, 0);
      requireAll(eq(slice(bounds, 0, 0, 1), 0), "offsets must start at 0");
      requireAll(slice(bounds, 0, 0, given) <= slice(bounds, 0, 1, given),
                 "offsets must rise, and stay within the input");
    }
    // Except in the mode `sum`, PyTorch's kernels disagree on what to do with
    // rows past the final offset.
    if (hasLastOffset && mode != BagMode::Sum)
      requireAll(eq(slice(offsets, 0, bags, 1), count),
                 "the last offset must be the number of indices");
    bagOfRow = findSegments(offsets, count);
  }

  rows = indexSelect(table, 0, indices);
  if (givenWeights) {
    expect(mode == BagMode::Sum, "per-sample weights need the mode 'sum'");
    expectSameType(table, *givenWeights);
    weights = unsqueeze(matchShape(*givenWeights, {count}), 1);
  }
  isCounted = full({count, 1}, true, DType::Bool);
  if (paddingIndex) {
    Size skipped = *paddingIndex + (*paddingIndex < 0 ? table.size(0) : 0);
    isCounted = unsqueeze(ne(indices, skipped), 1);
  }
}

Tensor Bags::reduceBags(Combine combine, Tensor values) const {
  if (each)
    return reduce(combine, reshape(values, {bags, *each, values.size(1)}), {1});
  // Rows past a final offset land in a spare bag.
  Shape shape{bags + 1, values.size(1)};
  Tensor empty =
      full(shape, identityOf(combine, values.dtype()), values.dtype());
  return slice(
      scatter(empty, indicesAlong(shape, 0, bagOfRow), values, combine), 0, 0,
      bags);
}

Tensor Bags::spread(Tensor values) const {
  Size width = values.size(1);
  if (each)
    return reshape(broadcastTo(unsqueeze(values, 1), {bags, *each, width}),
                   {count, width});
  values = concat({values, full({1, width}, 0, values.dtype())}, 0);
  return gather(values, indicesAlong(values.shape(), 0,
                                     where(bagOfRow < 0, bags, bagOfRow)));
}

Tensor Bags::combine() const {
  Combine how = mode == BagMode::Max ? Combine::Max : Combine::Sum;
  Tensor result =
      reduceBags(how, where(isCounted, weights ? rows * *weights : rows,
                            identityOf(how, rows.dtype())));
  if (mode == BagMode::Sum)
    return result;
  return where(eq(countRows(), 0), 0,
               mode == BagMode::Mean ? result / countRows() : result);
}

std::pair<Tensor, Tensor> Bags::differentiate(Tensor gradient) const {
  gradient = matchShape(gradient, {bags, rows.size(1)});
  if (mode == BagMode::Mean)
    gradient = gradient / maximum(countRows(), 1);
  gradient = spread(gradient);
  Tensor receives = isCounted;
  if (mode == BagMode::Max) {
    // Of the rows that tie for the maximum, the first gets the whole gradient.
    Tensor place = iota(rows.shape(), 0),
           isGreatest = isCounted & ~(rows < spread(combine()));
    receives =
        eq(place,
           spread(reduceBags(Combine::Min, where(isGreatest, place, count))));
  }
  return {where(receives, gradient * weights.value_or(1), 0),
          sum(where(isCounted, gradient * rows, 0), {1})};
}

static std::tuple<Tensor, Opaque, Opaque, Opaque>
embeddingBag(Tensor table, Tensor indices, Tensor offsets,
             Ignored /*scaleGradByFreq*/, int64_t mode, Ignored /*sparse*/,
             std::optional<Tensor> weights, bool hasLastOffset,
             std::optional<int64_t> paddingIndex) {
  Opaque bookkeeping{"a result that embedding_bag keeps for its gradient"};
  return {
      Bags(table, indices, offsets, mode, weights, hasLastOffset, paddingIndex)
          .combine(),
      bookkeeping, bookkeeping, bookkeeping};
}

static Tensor embeddingGradient(Tensor gradient, Tensor indices, Size rows,
                                Size skipped, bool isByFrequency) {
  Size count = indices.numel(), width = gradient.size(-1);
  indices = checkIndex(reshape(indices, {count}), rows);
  gradient = reshape(gradient, {count, width});
  if (isByFrequency) {
    Tensor uses =
        scatter(full({rows}, 0, DType::Int64), {indices}, 1, Combine::Sum);
    gradient = gradient / unsqueeze(gather(uses, {indices}), 1);
  }
  if (!isKnownLess(skipped, 0))
    gradient = where(unsqueeze(ne(indices, skipped), 1), gradient, 0);
  return scatter(full({rows, width}, 0, gradient.dtype()),
                 indicesAlong({rows, width}, 0, indices), gradient,
                 Combine::Sum);
}

/// The gradients of the table and of the per-sample weights, computed from the
/// operands of `embedding_bag`.
static Tensors
embeddingBagGradients(Tensor gradient, Tensor table, Tensor indices,
                      Tensor offsets, bool isByFrequency, int64_t mode,
                      bool isSparse, std::optional<Tensor> weights,
                      bool hasLastOffset, std::optional<int64_t> paddingIndex) {
  if (isSparse || isByFrequency)
    unsupported("its gradient is sparse or scaled by frequency; pass "
                "sparse=False and scale_grad_by_freq=False");
  auto [ofRows, ofWeights] =
      Bags(table, indices, offsets, mode, weights, hasLastOffset, paddingIndex)
          .differentiate(gradient);
  return {embeddingGradient(ofRows, indices, table.size(0), -1, false),
          ofWeights};
}

void rules::addEmbeddingRules(RuleSet &rules) {
  rules.add("_embedding_bag_gradients", embeddingBagGradients);
  rules.add("embedding",
            [](Tensor table, Tensor indices, const Rest & /*forGradients*/) {
              expect(table.rank() == 2, "expected a weight of rank 2");
              return indexSelect(table, 0, indices);
            });
  rules.add("embedding_renorm",
            [](Tensor table, Tensor indices, double longest, double order) {
              expect(table.rank() == 2, "expected a weight of rank 2");
              Size rows = table.size(0);
              Tensor isUsed = scatter(full({rows}, false, DType::Bool),
                                      {checkIndex(indices, rows, true)}, true);
              Tensor length = vectorNorm(table, order, {1}, true);
              return where(unsqueeze(isUsed, 1) & (length > longest),
                           table * (longest / (length + 1e-7)), table);
            });
  rules.add("embedding_dense_backward", embeddingGradient);
  rules.add("embedding_bag", embeddingBag);
  for (const char *name : {"_embedding_bag", "_embedding_bag_forward_only"})
    rules.add(name, [](Tensor table, Tensor indices, Tensor offsets,
                       Ignored byFrequency, int64_t mode, Ignored sparse,
                       std::optional<Tensor> weights, bool hasLastOffset,
                       int64_t skipped) {
      return embeddingBag(table, indices, offsets, byFrequency, mode, sparse,
                          weights, hasLastOffset,
                          skipped < 0 ? std::nullopt : std::optional(skipped));
    });
}
