//===- ComplexArithmetic.cpp - Complex functions of elements --------------===//

#include "Rules/Complex/ComplexRules.h"
#include "Rules/Families.h"

#include <cmath>
#include <numbers>

using namespace braze;
using namespace braze::rules;

using Alpha = std::optional<Complex>;

/// Converts both operands to their common type, by PyTorch's promotion.
static void promote(Complex &lhs, Complex &rhs) {
  DType dtype = resultType({lhs.real, rhs.real});
  lhs = lhs.to(dtype);
  rhs = rhs.to(dtype);
}

static Complex fillLike(const Complex &x, double number) {
  return Complex(full(x.real.shape(), number, x.real.dtype()));
}

static Complex negate(const Complex &x) { return {-x.real, -x.imag}; }
static Tensor modulus(const Complex &x) { return hypot(x.real, x.imag); }
static Tensor isZero(const Complex &x) { return eq(x.real, 0) & eq(x.imag, 0); }
static Complex timesI(const Complex &x) { return {-x.imag, x.real}; }
static Complex overI(const Complex &x) { return {x.imag, -x.real}; }

/// A product in which zero times an infinity is zero, so that a function stays
/// real on the real axis.
static Tensor scale(Tensor factor, Tensor small) {
  return where(eq(small, 0), small * copySign(small * 0 + 1, factor),
               factor * small);
}

static Complex add(Complex x, Complex y, Alpha alpha, bool subtracts) {
  bool isPlain = !alpha || (alpha->isReal && alpha->real.asDouble() == 1.0);
  promote(x, y);
  if (!isPlain)
    y = y * alpha->to(y.real.dtype());
  return subtracts ? x - y : x + y;
}

/// Divides by Smith's method, which takes no square that could overflow.
static Complex divide(Complex x, Complex y) {
  promote(x, y);
  Tensor isFlat = abs(y.real) >= abs(y.imag);
  Complex top = where(isFlat, x, overI(x)), bottom = where(isFlat, y, overI(y));
  Tensor ratio = bottom.imag / bottom.real,
         divisor = bottom.real + bottom.imag * ratio;
  return where(isZero(y), Complex(x.real / abs(y.real), x.imag / abs(y.imag)),
               Complex((top.real + top.imag * ratio) / divisor,
                       (top.imag - top.real * ratio) / divisor));
}

static Complex invert(const Complex &x) { return divide(fillLike(x, 1), x); }

static Complex exponential(const Complex &x) {
  // `exp(x.real)` is applied as two square roots, because a part of the result
  // may be finite where its modulus overflows.
  Tensor root = exp(x.real * 0.5),
         angle = where(eq(x.real, -HUGE_VAL) & ~(abs(x.imag) < HUGE_VAL), 0,
                       x.imag);
  return {root * cos(angle) * root, scale(root, scale(root, sin(angle)))};
}

static Complex exponentialLessOne(const Complex &x) {
  Tensor half = sin(x.imag * 0.5);
  return {expm1(x.real) * cos(x.imag) - half * half * 2,
          scale(exp(x.real), sin(x.imag))};
}

static Complex logarithm(const Complex &x) {
  return {log(modulus(x)), atan2(x.imag, x.real)};
}

static Complex logarithmOfOneMore(const Complex &x) {
  Complex whole = logarithm({x.real + 1, x.imag});
  return {where(modulus(x) < 0.5,
                log1p(x.real * (x.real + 2) + x.imag * x.imag) * 0.5,
                whole.real),
          whole.imag};
}

static Complex squareRoot(const Complex &x) {
  Tensor large = sqrt(modulus(x) * 0.5 + abs(x.real) * 0.5),
         small = where(eq(large, 0), 0, abs(x.imag) * 0.5 / large);
  for (Tensor *part : {&large, &small})
    *part = where(eq(abs(x.imag), HUGE_VAL), HUGE_VAL, *part);
  return {where(x.real < 0, small, large),
          copySign(where(x.real < 0, large, small), x.imag)};
}

static Complex hyperbolicSine(const Complex &x) {
  return {sinh(x.real) * cos(x.imag), scale(cosh(x.real), sin(x.imag))};
}

static Complex hyperbolicCosine(const Complex &x) {
  return {cosh(x.real) * cos(x.imag), scale(sinh(x.real), sin(x.imag))};
}

static Complex hyperbolicTangent(const Complex &x) {
  // Beyond this the result no longer changes, and the square would overflow.
  constexpr double far = 40;
  Tensor real = clamp(x.real, -far, far), grown = sinh(real),
         turned = cos(x.imag), divisor = grown * grown + turned * turned;
  return {grown * cosh(real) / divisor, sin(x.imag) * turned / divisor};
}

// The inverse functions use Kahan's formulas, which respect the branch cuts.

static Tensor inverseSinh(Tensor x) {
  return callRule("asinh", {x}).toTensor();
}

static Complex inverseSine(const Complex &x) {
  Complex less = squareRoot({1 - x.real, -x.imag}),
          more = squareRoot({1 + x.real, x.imag});
  return {atan2(x.real, (less * more).real),
          inverseSinh((conjugate(less) * more).imag)};
}

static Complex inverseCosine(const Complex &x) {
  Complex less = squareRoot({1 - x.real, -x.imag}),
          more = squareRoot({1 + x.real, x.imag});
  return {atan2(less.real, more.real) * 2,
          inverseSinh((conjugate(more) * less).imag)};
}

static Complex inverseHyperbolicCosine(const Complex &x) {
  Complex angle = inverseCosine(x);
  return {abs(angle.imag), copySign(angle.real, x.imag)};
}

static Complex inverseHyperbolicTangent(const Complex &x) {
  return (logarithmOfOneMore(x) - logarithmOfOneMore(negate(x))) * 0.5;
}

static Complex raise(Complex base, Complex exponent) {
  std::optional<double> known =
      exponent.real.isWeak() && exponent.imag.asDouble() == 0.0
          ? exponent.real.asDouble()
          : std::nullopt;
  promote(base, exponent);
  if (known == 0.0 || known == 1.0)
    return known == 0.0 ? fillLike(base, 1) : base;
  if (known == 2.0 || known == 3.0)
    return known == 2.0 ? base * base : base * base * base;
  if (known == 0.5)
    return squareRoot(base);
  if (known == -0.5 || known == -1.0 || known == -2.0)
    return invert(raise(base, Complex(-*known)));
  Complex power = exponential(logarithm(base) * exponent);
  return where(isZero(base) & (exponent.real > 0), fillLike(power, 0), power);
}

static void addFunctions(RuleSet &rules) {
  using Function = Complex (*)(const Complex &);
  using std::numbers::ln2, std::numbers::log10e, std::numbers::log2e;
  auto add = [&](const char *name, Function function) {
    rules.pointwise(name, Promote::None, function);
  };
  add("neg", negate);
  add("reciprocal", invert);
  add("conj_physical", conjugate);
  add("_conj_physical", conjugate);
  add("square", [](const Complex &x) { return x * x; });
  add("sqrt", squareRoot);
  add("rsqrt", [](const Complex &x) { return invert(squareRoot(x)); });
  add("exp", exponential);
  add("exp2", [](const Complex &x) { return exponential(x * ln2); });
  add("expm1", exponentialLessOne);
  add("log", logarithm);
  add("log2", [](const Complex &x) { return logarithm(x) * log2e; });
  add("log10", [](const Complex &x) { return logarithm(x) * log10e; });
  add("log1p", logarithmOfOneMore);
  add("sinh", hyperbolicSine);
  add("cosh", hyperbolicCosine);
  add("tanh", hyperbolicTangent);
  add("sin", [](const Complex &x) { return overI(hyperbolicSine(timesI(x))); });
  add("cos", [](const Complex &x) { return hyperbolicCosine(timesI(x)); });
  add("tan",
      [](const Complex &x) { return overI(hyperbolicTangent(timesI(x))); });
  add("asin", inverseSine);
  add("acos", inverseCosine);
  add("atan", [](const Complex &x) {
    return overI(inverseHyperbolicTangent(timesI(x)));
  });
  add("asinh", [](const Complex &x) { return overI(inverseSine(timesI(x))); });
  add("acosh", inverseHyperbolicCosine);
  add("atanh", inverseHyperbolicTangent);
  add("sigmoid", [](const Complex &x) {
    return invert(fillLike(x, 1) + exponential(negate(x)));
  });
  add("sgn", [](const Complex &x) {
    Tensor size = modulus(x);
    return where(isZero(x), fillLike(x, 0),
                 Complex(x.real / size, x.imag / size));
  });
}

/// Adds operators that see each complex operand only through `function`.
static void addThrough(RuleSet &rules, Tensor (*function)(const Complex &),
                       std::initializer_list<std::string> names) {
  for (const std::string &name : names)
    rules.add(name, [=](Rest all) {
      for (Object &operand : all.operands)
        if (Parameter<ComplexRef>::accepts(operand))
          operand = function(Parameter<Complex>::from(operand));
      return callRule(name, all.operands);
    });
}

static void addRealResults(RuleSet &rules) {
  rules.pointwise("abs", Promote::None, modulus);
  rules.pointwise("angle", Promote::None,
                  [](const Complex &x) { return atan2(x.imag, x.real); });
  addThrough(rules, modulus, {"linalg_vector_norm", "norm"});
  addThrough(rules, [](const Complex &x) { return ~isZero(x); },
             {"Bool", "all", "any", "is_nonzero", "logical_and", "logical_not",
              "logical_or", "logical_xor", "nonzero", "nonzero_static"});
  // Applies the real operator to each part, and combines the results by `join`.
  auto addJoined = [&](const std::string &name,
                       Tensor (*join)(Tensor, Tensor)) {
    rules.add(name, [=](const Complex &x, const Rest &rest) {
      auto apply = [&](Tensor part) {
        return callRule(name, braze::join({Object(part)}, rest.operands))
            .toTensor();
      };
      Tensor first = apply(x.real);
      return join(first, apply(x.imag));
    });
  };
  addJoined("isnan", operator|);
  addJoined("isinf", operator|);
  addJoined("isfinite", operator&);
  addJoined("var", operator+);
  addJoined("std", hypot);
  for (bool wanted : {false, true})
    rules.pointwise(
        wanted ? "eq" : "ne", Promote::None, [=](Complex x, Complex y) {
          promote(x, y);
          return eq(eq(x.real, y.real) & eq(x.imag, y.imag), wanted);
        });
  rules.add("equal", [](Complex x, Complex y) {
    promote(x, y);
    return callRule("equal", {x.toPairs(), y.toPairs()});
  });
}

void rules::addComplexArithmeticRules(RuleSet &rules) {
  addFunctions(rules);
  addRealResults(rules);
  rules.pointwise("add", Promote::None, [](Complex x, Complex y, Alpha alpha) {
    return add(x, y, alpha, /*subtracts=*/false);
  });
  rules.pointwise("sub", Promote::None, [](Complex x, Complex y, Alpha alpha) {
    return add(x, y, alpha, /*subtracts=*/true);
  });
  rules.pointwise("rsub", Promote::None, [](Complex x, Complex y, Alpha alpha) {
    return add(y, x, alpha, /*subtracts=*/true);
  });
  rules.pointwise("mul", Promote::None, [](Complex x, Complex y) {
    promote(x, y);
    return x * y;
  });
  rules.pointwise(
      "div", Promote::None,
      [](Complex x, Complex y, const std::optional<std::string> &rounding) {
        expect(!rounding, "complex numbers cannot be rounded");
        return divide(x, y);
      });
  rules.pointwise("pow", Promote::None, raise);
}

void rules::addComplexMakingRules(RuleSet &rules) {
  rules.add("Complex", makeComplexNumber);
  auto make = [](Tensor first, Tensor second) {
    expectFloat(first);
    expectSameType(first, second);
    return Complex(first, second);
  };
  rules.pointwise("complex", Promote::None, make);
  rules.pointwise("polar", Promote::None, [=](Tensor size, Tensor angle) {
    expectSameType(size, angle);
    return make(size * cos(angle), size * sin(angle));
  });
  rules.add("view_as_complex", [](const TensorRef &pairs) {
    expect(pairs.rank() > 0 && isFloat(pairs.dtype()),
           "expected floats, with a last dimension of size 2");
    requireEqual(pairs.size(-1), 2, "the last dimension has size {}, not {}");
    return ComplexRef::fromPairs(pairs.slice(pairs.rank() - 1, 0, 2, 1));
  });
}
