//===- Random.cpp - Seeded random numbers ---------------------------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"
#include "braze/Support/SplitMix.h"

#include <cmath>
#include <numbers>

using namespace braze;
using namespace braze::rules;

Tensor rules::reserveDraws(Size count) {
  Tensor start = getRandomState().read();
  getRandomState().write(start + count);
  return start;
}

/// Outputs of SplitMix64, each of which is a hash of a counter. So they are
/// computed where they are used, and are the same on every device.
static Tensor getBits(Tensor start, const Shape &shape) {
  auto word = [](uint64_t bits) { return Tensor(int64_t(bits)); };
  Tensor counter = start + reshape(iota({product(shape)}), shape);
  return mixBits(counter * word(splitMixStep), word, [&](Tensor x, int shift) {
    return (x >> shift) & word(UINT64_MAX >> shift);
  });
}

static Tensor drawBits(const Shape &shape) {
  requireShape(shape);
  return getBits(reserveDraws(product(shape)), shape);
}

static int getDigits(DType dtype) {
  if (isHalf(dtype))
    return dtype == DType::Float16 ? 11 : 8;
  return dtype == DType::Float32 ? FLT_MANT_DIG : DBL_MANT_DIG;
}

/// Turns random bits into uniform floats in [0, 1).
static Tensor toUniform(Tensor bits, DType dtype) {
  expect(isFloat(dtype), "expected a floating-point type, got {}",
         getInfo(dtype).name);
  int digits = getDigits(dtype);
  Tensor whole = bits & ((int64_t(1) << digits) - 1);
  if (dtype != DType::Float64)
    whole = whole.to(DType::Int32);
  return (whole.to(getComputeType(dtype)) * std::ldexp(1.0, -digits))
      .toUnrounded(dtype);
}

static Tensor drawUniform(const Shape &shape, DType dtype) {
  return toUniform(drawBits(shape), dtype);
}

static Tensor drawExponential(const Shape &shape, DType dtype) {
  // The lower bound of half a step keeps the logarithm finite.
  DType wide = getComputeType(dtype);
  Tensor uniform =
      maximum(drawUniform(shape, wide), std::ldexp(0.5, -getDigits(wide)));
  return (-log(uniform)).toUnrounded(dtype);
}

/// Draws standard normal values by the Box-Muller transform.
static Tensor drawNormal(const Shape &shape, DType dtype) {
  Tensor radius = sqrt(drawExponential(shape, dtype) * 2);
  return radius *
         cos(drawUniform(shape, getComputeType(dtype)) * (2 * std::numbers::pi))
             .toUnrounded(dtype);
}

static Tensor drawInteger(const Shape &shape, Size low, Size high,
                          DType dtype) {
  requireAtMost(low + 1, high, "there is no integer from {} to below {}",
                {low, high});
  if (!isFloat(dtype))
    requireAll((Tensor(low) >= getLowest(dtype)) &
                   (Tensor(high - 1) <= getHighest(dtype)),
               "the bounds do not fit the dtype");
  // A span of 2^63 or more wraps to a negative one.
  Tensor span = Tensor(high) - low;
  if (isKnownAtMost(high - low, 0))
    unsupported("its range has 2^63 numbers or more");
  return ((drawBits(shape) & INT64_MAX) % span + low).to(dtype);
}

static Tensor drawBoolean(const Shape &shape, Tensor chance) {
  requireAll((chance >= 0) & (chance <= 1),
             "a probability must lie between 0 and 1");
  bool isDouble = chance.dtype() == DType::Float64 && !chance.isWeak();
  DType dtype = isDouble ? DType::Float64 : DType::Float32;
  return drawUniform(shape, dtype) < broadcastTo(chance.to(dtype), shape);
}

static std::tuple<Tensor, Tensor> dropOut(Tensor x, double chance) {
  expectFloat(x);
  Tensor isKept = drawBoolean(x.shape(), 1 - chance);
  return {x * (isKept.to(x.dtype()) * (chance < 1 ? 1 / (1 - chance) : 0.0)),
          isKept};
}

Tensor rules::getDropoutFactors(Tensor draws, const Shape &shape,
                                Tensor keepChance, DType dtype) {
  Tensor isKept = toUniform(getBits(draws, shape), DType::Float32) < keepChance;
  return where(isKept, 1 / keepChance, 0).toUnrounded(dtype);
}

TensorRef rules::dropout(const TensorRef &x, double chance, bool isTraining) {
  expect(0 <= chance && chance <= 1, "a probability cannot be {}", chance);
  return isTraining && chance > 0
             ? TensorRef(std::get<0>(dropOut(x.read(), chance)))
             : x;
}

static Tensor multinomial(Tensor weights, Size count, bool replaces,
                          Generator) {
  expectFloat(weights);
  expect(weights.rank() == 1 || weights.rank() == 2,
         "expected a rank of 1 or 2");
  requireAtMost(1, count, "expected at least one sample");
  requireAtMost(weights.size(-1), 1 << 24, "there are more than 2^24 choices");
  requireAll((weights >= 0) & (weights < HUGE_VAL),
             "a probability is negative, infinite or NaN");
  requireAll(sum(weights, {-1}) > 0, "the probabilities sum to 0");
  weights = weights.to(DType::Float64);
  Size choices = weights.size(-1);
  if (replaces || count == 1) {
    Tensor totals = scan(Combine::Sum, weights, -1);
    Tensor draws = drawUniform(
        withSize(weights.shape(), weights.rank() - 1, count), DType::Float64);
    return searchSorted(totals, draws * slice(totals, -1, choices - 1, 1),
                        /*isRight=*/true);
  }
  requireAtMost(count, choices, "cannot draw {} of {} without replacement",
                {count, choices});
  // Each choice arrives after a time that is exponential, at its own rate.
  Tensor times = drawExponential(weights.shape(), DType::Float64) / weights;
  return slice(argsort(times, -1), -1, 0, count);
}

/// Adds `name`, with and without a generator, and `name_like`.
static void addFactory(RuleSet &rules, const std::string &name,
                       Tensor (*draw)(const Shape &, DType)) {
  auto make = [=](const Shape &shape, TensorOptions options) {
    return draw(shape, options.dtype.value_or(getDefaultDType()));
  };
  rules.add(name, make);
  rules.add(name, [=](const Shape &shape, Generator, TensorOptions options) {
    return make(shape, options);
  });
  rules.add(name + "_like", [=](const TensorRef &like, TensorOptions options,
                                std::optional<int64_t> format) {
    return inFormat(draw(like.shape(), options.dtype.value_or(like.dtype())),
                    format);
  });
}

static void addIntegerRules(RuleSet &rules) {
  auto between = [](Size low, Size high, const Shape &shape,
                    TensorOptions options) {
    return drawInteger(shape, low, high, options.dtype.value_or(DType::Int64));
  };
  rules.add("randint", between);
  rules.add("randint",
            [=](Size high, const Shape &shape, TensorOptions options) {
              return between(0, high, shape, options);
            });
  auto like = [](const TensorRef &x, Size low, Size high, TensorOptions options,
                 std::optional<int64_t> format) {
    return inFormat(
        drawInteger(x.shape(), low, high, options.dtype.value_or(x.dtype())),
        format);
  };
  rules.add("randint_like.low_dtype", like);
  rules.add("randint_like",
            [=](const TensorRef &x, Size high, TensorOptions options,
                std::optional<int64_t> format) {
              return like(x, 0, high, options, format);
            });
  rules.add("random", [](const TensorRef &x, Size low, Size high, Generator) {
    return drawInteger(x.shape(), low, high, x.dtype());
  });
  rules.add("random_.to", [](const TensorRef &x, Size high, Generator) {
    x.write(drawInteger(x.shape(), 0, high, x.dtype()));
    return x;
  });
  rules.add("randperm", [](Size count, TensorOptions options) {
    return argsort(drawBits({count}), 0)
        .to(options.dtype.value_or(DType::Int64));
  });
}

static void addNormalRules(RuleSet &rules) {
  auto scaled = [](const Shape &shape, DType dtype, Tensor mean,
                   Tensor deviation) {
    requireAll(deviation >= 0, "a standard deviation cannot be negative");
    return drawNormal(shape, dtype) * deviation + mean;
  };
  rules.add("normal", [=](Tensor mean, Tensor deviation, Generator) {
    return scaled(broadcastShapes({mean, deviation}),
                  resultType({mean, deviation}), mean, deviation);
  });
  rules.add("normal", [=](Scalar mean, Scalar deviation, const Shape &shape,
                          Generator, TensorOptions options) {
    return scaled(shape, options.dtype.value_or(getDefaultDType()), mean,
                  deviation);
  });
  auto like = [=](const TensorRef &x, Scalar mean, Scalar deviation,
                  Generator) {
    return scaled(x.shape(), x.dtype(), mean, deviation);
  };
  rules.add("normal_functional", like);
  rules.add("normal_", [=](const TensorRef &x, Scalar mean, Scalar deviation,
                           Generator generator) {
    x.write(like(x, mean, deviation, generator));
    return x;
  });
}

void rules::addRandomRules(RuleSet &rules) {
  // The counter itself, which a training step rewinds to repeat its draws.
  rules.add("braze::random_state", [] { return getRandomState(); });
  rules.add("braze::count_draws", [] { return getRandomState().read(); });
  addFactory(rules, "rand", drawUniform);
  addFactory(rules, "randn", drawNormal);
  addIntegerRules(rules);
  addNormalRules(rules);
  rules.add("uniform", [](const TensorRef &x, Scalar low, Scalar high,
                          Generator) {
    requireAll(low <= high, "the lower bound exceeds the upper");
    Tensor y =
        (drawUniform(x.shape(), x.dtype()) * (high - low) + low).to(x.dtype());
    // Rounding may have reached the upper bound, which is exclusive.
    return where(y < high, y, low);
  });
  rules.add("exponential", [](const TensorRef &x, Scalar rate, Generator) {
    requireAll(rate > 0, "the rate must be positive");
    return drawExponential(x.shape(), x.dtype()) / rate;
  });
  rules.add("bernoulli", [](const TensorRef &x, Tensor chance, Generator) {
    return drawBoolean(x.shape(), chance).to(x.dtype());
  });
  rules.add("bernoulli", [](Tensor x, Generator) {
    return drawBoolean(x.shape(), x).to(x.dtype());
  });
  rules.add("multinomial", multinomial);

  rules.add("dropout", dropout);
  rules.add("native_dropout",
            [](Tensor x, double chance, std::optional<bool> isTraining) {
              if (isTraining.value_or(true))
                return dropOut(x, chance);
              return std::tuple{x, full(x.shape(), true, DType::Bool)};
            });
}
