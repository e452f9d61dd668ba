//===- KeepQuantized.cpp - Layers on a model's own codes ------------------===//

#include "../DevicePass.h"
#include "Rounding.h"
#include "braze/Transforms/Passes.h"

#include <fmt/format.h>

namespace braze {
#define GEN_PASS_DEF_KEEPQUANTIZEDPASS
#include "braze/Transforms/Passes.h.inc"
} // namespace braze

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;
using mlir::func::FuncOp;

/// Looks through views, and through conversions that preserve small numbers.
static Value findOriginal(Value value) {
  Operation *op = value.getDefiningOp();
  return op && (op->hasTrait<View>() ||
                (isa<ConvertOp>(op) && !isUnsigned(dtypeOf(value))))
             ? findOriginal(op->getOperand(0))
             : value;
}

/// Whether `value` is known to hold integers, whatever its type.
static bool isWhole(Value value) {
  Operation *op = value.getDefiningOp();
  if (std::optional<double> number = matchFloat(value))
    return *number == std::trunc(*number);
  return !isFloat(dtypeOf(value)) ||
         (op && (op->hasTrait<View>() || isa<ConvertOp>(op)) &&
          isWhole(op->getOperand(0)));
}

/// Whether all of `value` is known to lie in [least, most]. If that rests on a
/// weight's bounds, it is checked whenever weights are loaded.
static bool assumeWithin(Value value, int64_t least, int64_t most) {
  Value source = findOriginal(value);
  if (std::optional<double> number = matchFloat(source))
    return double(least) <= *number && *number <= double(most);
  if (std::optional<Size> number = matchSize(source))
    return isKnownAtMost(least, *number) && isKnownAtMost(*number, most);
  auto weight = source.getDefiningOp<WeightOp>();
  auto bounds =
      weight ? weight->getAttrOfType<mlir::DenseI64ArrayAttr>(boundsAttrName)
             : nullptr;
  if (!bounds || bounds.size() != 2 || bounds[0] < least || bounds[1] > most)
    return false;
  // Only a check outside all branches is made while the weights are prepared.
  Rewriter rewriter(value.getContext());
  rewriter.moveBefore(&weight->getParentOfType<FuncOp>().front().front());
  Term x = rewriter(rewriter.clone(*weight)->getResult(0));
  rewriter.assertAll(
      Blame::Input, (x.like(bounds[0]) <= x) & (x <= x.like(bounds[1])),
      fmt::format("the model was compiled for a '{}' from {} to {}",
                  weight.getName().str(), bounds[0], bounds[1]));
  return true;
}

static void dropZero(Affine &x) {
  if (x.zero && assumeWithin(x.zero, 0, 0))
    x.zero = {};
}

/// If the codes and their zero point fit 4 bits, the start of their range,
/// which is -8 or 0.
static std::optional<int64_t> matchNibbles(const Affine &x) {
  for (int64_t least : {-8, 0})
    if (assumeWithin(x.codes, least, least + 15) &&
        (!x.zero ||
         (isWhole(x.zero) && assumeWithin(x.zero, least, least + 15))))
      return least;
  return std::nullopt;
}

static bool isLarge(Value weights) {
  return typeOf(weights).getNumElements().getValue() >= leastKeptCodes;
}

/// Whether the only use of `value` is to be multiplied by a weight, possibly
/// after reshapes and conversions.
static bool isScaledLater(Value value) {
  Operation *user = value.hasOneUse() ? *value.user_begin() : nullptr;
  if (isa_and_present<ReshapeOp, ConvertOp>(user))
    return isScaledLater(user->getResult(0));
  auto product = llvm::dyn_cast_if_present<BinaryOp>(user);
  return product && product.getKind() == BinaryKind::Mul &&
         findOriginal(product.getRhs()).getDefiningOp<WeightOp>();
}

namespace {
class CodeKeeper {
public:
  CodeKeeper(Operation *op, const Backend &backend)
      : op(op), backend(backend), rewriter(op->getContext()) {
    rewriter.moveBefore(op);
  }

  // Each returns a replacement for the op's result, or null.
  Value lookUp();
  Value multiply();

private:
  /// Matches `value` as `(codes - zero) * scale`, with 8-bit codes.
  std::optional<Affine> match(Value value, int levels = 12);
  std::optional<Affine> matchBinary(BinaryOp binary, int levels);
  /// Whether `part`, unless it is null, varies only along `axes`.
  static bool variesAlong(Value part, const Axes &axes);

  /// Ensures that the zero point lies in the range of the codes' type, by a
  /// run-time check if `mayCheck` allows one. Returns false if it cannot.
  bool holdZeroToCodes(const Affine &left, bool mayCheck);
  Value multiplyIntegers(const Affine &right);
  Value multiplyPanels(const Affine &right, int64_t bits);
  Value multiplyNibbles(Affine right);

  Operation *op;
  const Backend &backend;
  Rewriter rewriter;
};
} // namespace

std::optional<Affine> CodeKeeper::matchBinary(BinaryOp binary, int levels) {
  bool isProduct =
      binary.getKind() == BinaryKind::Mul && isFloat(dtypeOf(binary));
  if (!isProduct && binary.getKind() != BinaryKind::Sub)
    return std::nullopt;
  std::optional<Affine> x = match(binary.getLhs(), levels);
  Term other = rewriter(binary.getRhs());
  if (x && isProduct) {
    other = other.to(DType::Float32);
    x->scale = x->scale ? x->scale * other : other;
  } else if (x && !x->scale && !x->zero &&
             (isFloat(dtypeOf(binary)) ||
              isByte(dtypeOf(findOriginal(other))) ||
              assumeWithin(other, -UINT8_MAX, UINT8_MAX))) {
    // In integer arithmetic, a larger zero point might make the difference
    // wrap.
    x->zero = other;
  } else {
    return std::nullopt;
  }
  return x;
}

std::optional<Affine> CodeKeeper::match(Value value, int levels) {
  if (isByte(dtypeOf(value)))
    return Affine{rewriter(value)};
  Operation *source = value.getDefiningOp();
  if (!source || levels == 0 || dtypeOf(value) == DType::Float64)
    return std::nullopt;
  if (auto binary = dyn_cast<BinaryOp>(source))
    return matchBinary(binary, levels - 1);
  // A conversion from floats to integers would round.
  bool isExact =
      isa<ConvertOp>(source) && dtypeOf(value) != DType::Bool &&
      (isFloat(dtypeOf(value)) || !isFloat(dtypeOf(source->getOperand(0))));
  if (!isExact && !source->hasTrait<View>())
    return std::nullopt;
  std::optional<Affine> x = match(source->getOperand(0), levels - 1);
  // Matching through a widened 16-bit float would skip its rounding.
  if (x && (x->scale || x->zero) && isExact &&
      isHalf(dtypeOf(source->getOperand(0))))
    return std::nullopt;
  if (!x || isExact)
    return x;
  for (Term *part : {&x->codes, &x->zero, &x->scale}) {
    if (!*part)
      continue;
    Operation *view = source->clone();
    view->setOperand(0, *part);
    view->getResult(0).setType(typeOf(value).withDType(dtypeOf(*part)));
    *part = rewriter(rewriter.insertUnique(view)->getResult(0));
  }
  return x;
}

bool CodeKeeper::variesAlong(Value part, const Axes &axes) {
  return !part || llvm::all_of(otherAxes(axes, typeOf(part).getRank()),
                               [&](int64_t axis) {
                                 return isConstantAlong(part, axis);
                               });
}

Value CodeKeeper::lookUp() {
  auto gather = cast<GatherOp>(op);
  if (!isFloat(dtypeOf(gather)) || !dependsOnWeightsAlone(gather.getSource()) ||
      !isLarge(gather.getSource()))
    return {};
  std::optional<Affine> table = match(gather.getSource());
  if (!table)
    return {};
  for (Term *part : {&table->codes, &table->zero, &table->scale})
    if (*part)
      *part = rewriter(rewriter.gather(*part, gather.getIndices()));
  return table->toFloats().to(dtypeOf(gather));
}

bool CodeKeeper::holdZeroToCodes(const Affine &left, bool mayCheck) {
  DType dtype = dtypeOf(left.codes);
  int64_t least = getLowest(dtype), most = getHighest(dtype);
  Value source = findOriginal(left.zero);
  if (dtypeOf(source) == dtype || assumeWithin(left.zero, least, most))
    return true;
  if (!mayCheck || source.getDefiningOp<ConstantOp>() ||
      isByte(dtypeOf(source)))
    return false;
  Term zero = rewriter(source).to(DType::Float32);
  // A NaN zero point may pass: its scale is NaN too, and so is the result.
  rewriter.assertAll(Blame::Execution,
                     ~((zero < zero.filledWith(double(least))) |
                       (zero.filledWith(double(most)) < zero)),
                     "a zero point lies outside the range of its codes");
  return true;
}

/// Both sides are codes, so the sums are exact.
Value CodeKeeper::multiplyIntegers(const Affine &right) {
  std::optional<DType> dtype = backend.getCodeType();
  std::optional<Affine> left =
      dtype && suitsIntegers(op) ? match(op->getOperand(0)) : std::nullopt;
  if (!left)
    return {};
  dropZero(*left);
  Axes rows = getRowAxes(op);
  if (!variesAlong(left->scale, rows) ||
      !variesAlong(left->zero, isa<MatmulOp>(op) ? rows : Axes()) ||
      (left->zero && !isWhole(left->zero)))
    return {};
  // A run-time check is allowed only if both sides have scales. Otherwise this
  // may be an ordinary subtraction, and not a zero point.
  if (left->zero && !holdZeroToCodes(*left, left->scale && right.scale))
    return {};
  Term sums = multiplyCodes(rewriter, op, *left, right.codes, *dtype);
  DType wanted = dtypeOf(op->getResult(0));
  if (!isFloat(wanted))
    return sums.to(wanted);
  return scaleSums(rewriter, op, sums, left->scale, right.scale).to(wanted);
}

/// The left side stays floats, and the codes are packed as Braze's own are.
Value CodeKeeper::multiplyPanels(const Affine &right, int64_t bits) {
  return rewriter.matmul(
      op->getOperand(0),
      DequantizeOp::emit(
          rewriter, typeOf(op->getOperand(1)),
          packCodes(rewriter, right, bits, backend.getPanelColumns())));
}

Value CodeKeeper::multiplyNibbles(Affine right) {
  int64_t terms = DequantizeOp::getGroupTerms(4);
  auto isGrouped = [&](Value part) {
    return !part || isConstantAlong(part, 0, terms);
  };
  std::optional<int64_t> least = isGrouped(right.scale) && isGrouped(right.zero)
                                     ? matchNibbles(right)
                                     : std::nullopt;
  if (!least)
    return {};
  Term shift = right.codes.to(DType::Float32).filledWith(double(-*least));
  right.zero = right.zero ? right.zero.to(DType::Float32) + shift : shift;
  right.codes = right.codes - right.codes.like(*least);
  return multiplyPanels(right, 4);
}

Value CodeKeeper::multiply() {
  Value weights = op->getOperand(1);
  TensorType type = typeOf(weights);
  if (isByte(type.getDType()) || type.getNumElements() == 0 ||
      (isa<MatmulOp>(op) && type.getRank() != 2) ||
      !dependsOnWeightsAlone(weights))
    return {};
  std::optional<Affine> right = match(weights);
  if (!right)
    return {};
  dropZero(*right);
  // A product with packed weights may round its left side to 16 bits. Only a
  // quantized layer, which is one with scales, can afford that.
  bool takesPanels = isa<MatmulOp>(op) && isFloat(type.getDType()) &&
                     isLarge(weights) &&
                     backend.getOptions().precision != "strict" &&
                     (right->scale || isScaledLater(op->getResult(0)));
  if (Value result = takesPanels ? multiplyNibbles(*right) : Value())
    return result;
  if (right->zero || dtypeOf(right->codes) != DType::Int8 ||
      !variesAlong(right->scale, {type.getRank() - 1}))
    return {};
  Value result = multiplyIntegers(*right);
  return result || !takesPanels ? result : multiplyPanels(*right, 8);
}

namespace {
struct KeepQuantizedPass
    : DevicePass<braze::impl::KeepQuantizedPassBase<KeepQuantizedPass>> {
  using DevicePass::DevicePass;

  LogicalResult runFor(FuncOp function, const Backend &backend) override {
    SmallVector<Operation *> ops;
    function.walk([&](Operation *op) {
      if (isa<MatmulOp, ConvolutionOp, GatherOp>(op) &&
          !op->getParentOfType<CompositeOp>())
        ops.push_back(op);
    });
    for (Operation *op : ops) {
      CodeKeeper keeper(op, backend);
      if (Value result =
              isa<GatherOp>(op) ? keeper.lookUp() : keeper.multiply())
        op->getResult(0).replaceAllUsesWith(result);
    }
    eraseDeadOps(function.front());
    return success();
  }
};
} // namespace
