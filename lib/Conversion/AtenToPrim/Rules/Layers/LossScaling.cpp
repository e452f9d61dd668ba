//===- LossScaling.cpp - The operators of PyTorch's GradScaler ------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

static Tensor isFinite(Tensor x) { return abs(x) < HUGE_VAL; }

static Tensor readNumber(Tensor x, DType dtype) {
  expect(x.dtype() == dtype && x.numel() == 1,
         "the scaler's state must be one float32 or int32 number, as "
         "GradScaler makes it");
  return reshape(x, {});
}

static void writeNumber(const TensorRef &target, Tensor number) {
  target.write(reshape(number.to(target.dtype()), target.shape()));
}

static Object unscale(const std::vector<TensorRef> &gradients,
                      const TensorRef &overflowed, Tensor inverseScale) {
  Tensor flag = readNumber(overflowed.read(), DType::Float32),
         factor = readNumber(inverseScale, DType::Float32);
  for (const TensorRef &gradient : gradients) {
    expectFloat(gradient.read());
    Tensor x = toComputeType(gradient.read());
    flag = where(reduce(Combine::Max, ~isFinite(x), axisRange(0, x.rank())),
                 1.0, flag);
    gradient.write((x * factor.to(x.dtype())).to(gradient.dtype()));
  }
  writeNumber(overflowed, flag);
  return Object::tuple({});
}

/// `streak` counts the steps since the last overflow or growth interval.
static TensorRef updateScale(const TensorRef &scale, const TensorRef &streak,
                             Tensor overflowed, Scalar growth, Scalar backoff,
                             Scalar interval) {
  Tensor old = readNumber(scale.read(), DType::Float32),
         count = readNumber(streak.read(), DType::Int32) + 1;
  auto multiply = [&](Scalar factor) {
    return (old.to(DType::Float64) * factor).to(DType::Float32);
  };
  Tensor shrinks = ~eq(readNumber(overflowed, DType::Float32), 0),
         grows = eq(count, interval), grown = multiply(growth);
  writeNumber(scale, where(shrinks, multiply(backoff),
                           where(grows & isFinite(grown), grown, old)));
  writeNumber(streak, where(shrinks | grows, 0, count));
  return scale;
}

void rules::addLossScalingRules(RuleSet &rules) {
  rules.add("_amp_foreach_non_finite_check_and_unscale_", unscale);
  rules.add("_amp_update_scale_", updateScale);
}
