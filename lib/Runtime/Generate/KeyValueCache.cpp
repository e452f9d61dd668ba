//===- KeyValueCache.cpp - Keys and values of past tokens -----------------===//

#include "KeyValueCache.h"

#include "Devices/SharedDevice.h"

#include <algorithm>
#include <numeric>

using namespace braze;
using namespace braze::runtime;

static std::vector<int64_t> countUpTo(size_t count) {
  std::vector<int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

KeyValueCache::Tensor KeyValueCache::move(size_t i, const Tensor &source,
                                          std::span<const int64_t> order,
                                          int64_t length, Tensor spare) const {
  const TensorSpec &spec = specs[i];
  std::array<int64_t, 4> shape{std::ssize(order), spec.shape[1].size, capacity,
                               spec.shape[3].size};
  if (!spare || !std::ranges::equal(spare->getView().shape, shape)) {
    spare.reset();
    model.attach();
    model.getDevice().use(nullptr, [&] {
      spare = std::make_unique<DeviceTensor>(model, spec.dtype, shape);
    });
  }
  if (length == 0)
    return spare;
  // The entry point `move` reads only this input's size, not its values.
  std::string extent(length, '\0');
  model.run(
      std::array{source->getView(),
                 TensorView{order.data(), DType::Int64, {shape.data(), 1}},
                 TensorView{extent.data(), DType::Bool, {&length, 1}},
                 spare->getView()},
      model.findEntry("move"));
  return spare;
}

void KeyValueCache::prepareFor(const Sequences &wanted, int64_t most,
                               std::span<const size_t> sources) {
  constexpr int64_t leastCapacity = 256;
  // Beams change places, so a sequence may go on from another row.
  std::vector<int64_t> order = countUpTo(wanted.size());
  int64_t length = std::min(most, getLength());
  for (size_t i = 0; i < wanted.size() && length > 0; ++i) {
    int64_t best = -1;
    for (size_t step = 0; step < rows.size() && best < length; ++step) {
      size_t row = (i + step) % rows.size();
      if (!sources.empty() && sources[row] != sources[i])
        continue;
      int64_t shared =
          std::ranges::mismatch(rows[row], wanted[i]).in1 - rows[row].begin();
      if (shared > best) {
        best = shared;
        order[i] = int64_t(row);
      }
    }
    length = std::min(length, best);
  }

  int64_t needed = countTokens(wanted);
  if (needed <= capacity && order == countUpTo(rows.size()))
    return truncate(length);
  int64_t grown = std::max(length ? capacity : 0, leastCapacity);
  while (grown < needed)
    grown *= 2;
  // Each old tensor is freed or reused as soon as it has been copied, which
  // limits peak memory.
  std::vector<Tensor> old = std::exchange(tensors, {}), moved;
  clear();
  old.resize(specs.size());
  moved.reserve(specs.size());
  capacity = std::min(grown, model.getArtifact().generation->context);
  for (size_t i = 0; i < specs.size(); ++i)
    moved.push_back(
        move(i, old[i], order, length, i ? std::move(old[i - 1]) : nullptr));
  tensors = std::move(moved);
  rows.resize(wanted.size());
  extend(wanted, length);
}

void KeyValueCache::truncate(int64_t length) {
  for (std::vector<Token> &row : rows)
    row.resize(std::min(length, std::ssize(row)));
}

void KeyValueCache::extend(const Sequences &wanted, int64_t length) {
  for (size_t i = 0; i < rows.size(); ++i)
    rows[i].insert(rows[i].end(), wanted[i].begin() + std::ssize(rows[i]),
                   wanted[i].begin() + length);
}

void KeyValueCache::appendViews(std::vector<TensorView> &views) const {
  for (const Tensor &tensor : tensors)
    views.push_back(tensor->getView());
}

void KeyValueCache::copyFrom(const KeyValueCache &other) {
  clear();
  if (other.getLength() == 0)
    return;
  capacity = other.capacity;
  std::vector<Tensor> copies;
  copies.reserve(specs.size());
  for (size_t i = 0; i < specs.size(); ++i)
    copies.push_back(move(i, other.tensors[i], countUpTo(other.rows.size()),
                          other.getLength(), nullptr));
  tensors = std::move(copies);
  rows = other.rows;
}

void KeyValueCache::clear() {
  tensors.clear();
  rows.clear();
  capacity = 0;
}
