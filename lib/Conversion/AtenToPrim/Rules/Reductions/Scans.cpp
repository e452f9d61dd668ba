//===- Scans.cpp - Running reductions -------------------------------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

/// Each position's extreme so far, and where that last occurred.
static std::tuple<Tensor, Tensor> runningExtreme(Combine combine, Tensor x,
                                                 int64_t axis) {
  Tensor extremes = scan(combine, x, axis);
  if (x.rank() == 0)
    return {x, full({}, 0, DType::Int64)};
  Tensor isHit = eq(x, extremes) | ne(x, x);
  return {extremes,
          scan(Combine::Max, where(isHit, iota(x.shape(), axis), 0), axis)};
}

/// No single shift keeps `exp` in range along a whole axis. This is therefore a
/// parallel scan with `logAddExp`, whose distance doubles in each round.
static Tensor logCumSumExp(Tensor given, int64_t axis) {
  expectFloat(given);
  axis = wrapAxis(axis, given.rank());
  if (given.rank() == 0 || given.numel() == 0)
    return given;
  Tensor reaches = (Tensor(given.size(axis) - 1) >> iota({63})) > 0;
  Tensors result =
      repeat(readCount(sum(reaches.to(DType::Int64), {0})),
             {toComputeType(given)}, [&](Size round, const Tensors &in) {
               Tensor x = in[0],
                      source = iota(x.shape(), axis) - (Tensor(1) << round);
               Tensor earlier = where(source < 0, -HUGE_VAL,
                                      takeAlong(x, axis, maximum(source, 0)));
               return Tensors{logAddExp(x, earlier)};
             });
  return result[0].to(given.dtype());
}

void rules::addScanRules(RuleSet &rules) {
  for (auto [name, combine] : {std::pair("cumsum", Combine::Sum),
                               std::pair("cumprod", Combine::Product)})
    rules.add(name,
              [combine](Tensor x, int64_t axis, std::optional<DType> dtype) {
                return scan(combine, toTotalType(x, dtype), axis);
              });
  for (auto [name, combine] :
       {std::pair("cummin", Combine::Min), std::pair("cummax", Combine::Max)})
    rules.add(name, [combine](Tensor x, int64_t axis) {
      return runningExtreme(combine, x, axis);
    });
  rules.add("logcumsumexp", logCumSumExp);
}
