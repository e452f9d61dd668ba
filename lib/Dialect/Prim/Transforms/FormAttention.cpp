//===- FormAttention.cpp - Finds attention that a model has spelled out ---===//

#include "AttentionMasks.h"
#include "braze/Dialect/Prim/Transforms/Passes.h"

#include <cmath>

namespace braze::prim {
#define GEN_PASS_DEF_FORMATTENTIONPASS
#include "braze/Dialect/Prim/Transforms/Passes.h.inc"
} // namespace braze::prim

using namespace braze;
using namespace braze::prim;

namespace {
/// The steps from a product to the input of a softmax.
struct Scores {
  MatmulOp product;
  /// The scalars by which the scores are multiplied or divided.
  SmallVector<std::pair<BinaryKind, Value>> factors;
  std::optional<double> cap;
  SmallVector<Value> biases;
  /// The select between the scores and `filler`, or null.
  SelectOp masking;
  bool masksIfTrue = false;
  double filler = 0;
};

/// The order in which `prim.attention` applies the steps in `Scores`.
enum class Stage : uint8_t { Scale, Cap, Bias, Mask };
} // namespace

/// The op that defines `value`, looking through reshapes of the batch axes.
/// Null unless every value on the way has a single use.
static Operation *findOnlySource(Value value) {
  while (value.hasOneUse()) {
    auto reshape = value.getDefiningOp<ReshapeOp>();
    if (!reshape)
      return value.getDefiningOp();
    ArrayRef<Size> from = typeOf(reshape.getInput()).getDims(),
                   to = reshape.getType().getDims();
    if (from.size() < 2 || from.take_back(2) != to.take_back(2))
      break;
    value = reshape.getInput();
  }
  return nullptr;
}

static Value matchScalar(Value value) {
  auto broadcast = value.getDefiningOp<BroadcastOp>();
  return broadcast && broadcast.getAxes().empty() ? broadcast.getInput()
                                                  : Value();
}

/// Matches `cap * tanh(x / cap)`. Returns `x` and sets `cap`, or returns null.
static Value matchCap(BinaryOp op, std::optional<double> &cap) {
  cap = matchFloat(op.getRhs());
  auto tanh = llvm::dyn_cast_if_present<UnaryOp>(findOnlySource(op.getLhs()));
  if (op.getKind() != BinaryKind::Mul || !cap || !std::isnormal(*cap) ||
      !tanh || tanh.getKind() != UnaryKind::Tanh)
    return {};
  auto quotient =
      llvm::dyn_cast_if_present<BinaryOp>(findOnlySource(tanh.getInput()));
  return quotient && quotient.getKind() == BinaryKind::Div &&
                 matchFloat(quotient.getRhs()) == cap
             ? quotient.getLhs()
             : Value();
}

/// Matches the ops from a matmul to `value`, allowing no stage after `last`.
static std::optional<Scores> matchScores(Value value, Stage last,
                                         int depthLeft = 8) {
  Operation *op = findOnlySource(value);
  if (!op || depthLeft == 0)
    return std::nullopt;
  if (auto product = dyn_cast<MatmulOp>(op))
    return Scores{product};
  std::optional<Scores> scores;
  auto descend = [&](Value operand, Stage stage) {
    scores = matchScores(operand, stage, depthLeft - 1);
    return scores.has_value();
  };

  if (auto select = dyn_cast<SelectOp>(op); select && last == Stage::Mask) {
    for (int side : {1, 2}) {
      std::optional<double> filler = matchFloat(op->getOperand(side));
      if (filler && descend(op->getOperand(3 - side), Stage::Bias)) {
        scores->masking = select;
        scores->masksIfTrue = side == 1;
        scores->filler = *filler;
        break;
      }
    }
    return scores;
  }
  auto binary = dyn_cast<BinaryOp>(op);
  if (!binary)
    return std::nullopt;
  std::optional<double> cap;
  if (Value inner = matchCap(binary, cap); inner && last >= Stage::Cap) {
    if (descend(inner, Stage::Scale))
      scores->cap = cap;
    return scores;
  }
  BinaryKind kind = binary.getKind();
  for (int side = 0; side < 2 && !scores; ++side) {
    Value own = op->getOperand(side), other = op->getOperand(1 - side);
    bool scales = kind == BinaryKind::Mul || (kind == BinaryKind::Div && !side);
    if (kind == BinaryKind::Add && last >= Stage::Bias &&
        descend(own, Stage::Bias))
      scores->biases.push_back(other);
    else if (scales && matchScalar(other) && descend(own, Stage::Scale))
      scores->factors.emplace_back(kind, matchScalar(other));
  }
  return scores;
}

static bool isSoftmaxOfRows(CompositeOp op) {
  if (op.getName() != "softmax" && op.getName() != "safe_softmax")
    return false;
  auto reductions = op.getOps<ReduceOp>();
  return !reductions.empty() && llvm::all_of(reductions, [&](ReduceOp reduce) {
    return reduce.getAxes() == ArrayRef(op.getType().getRank() - 1);
  });
}

/// Matches only float32, since a model in 16-bit floats rounds after each step
/// and the fused op would not.
static Value formAttention(Builder &builder, MatmulOp op) {
  auto softmax =
      llvm::dyn_cast_if_present<CompositeOp>(findOnlySource(op.getLhs()));
  if (!softmax || !isSoftmaxOfRows(softmax) ||
      dtypeOf(op.getLhs()) != DType::Float32)
    return {};
  std::optional<Scores> scores =
      matchScores(softmax.getInputs()[0], Stage::Mask);
  auto hasOwnRhs = [](MatmulOp product) {
    return typeOf(product.getRhs()).getRank() == product.getType().getRank();
  };
  if (!scores || !hasOwnRhs(op) || !hasOwnRhs(scores->product) ||
      dtypeOf(scores->product.getLhs()) != DType::Float32 ||
      scores->product->getBlock() != op->getBlock())
    return {};

  ArrayRef<Size> batch = op.getType().getDims().drop_back(2);
  Shape heads{batch.empty() ? 1 : product(batch.drop_back()),
              batch.empty() ? 1 : batch.back()};
  auto toHeads = [&](Value x) {
    return builder.reshape(x,
                           join(heads, typeOf(x).getDims().take_back(2).vec()));
  };
  Value scale = builder.floatConstant(1, DType::Float32);
  for (auto [kind, factor] : scores->factors)
    scale = builder.binary(kind, scale, factor);
  // A kernel may scale the queries instead, which a huge factor could overflow.
  if (std::abs(matchFloat(scale).value_or(1)) > 0x1p16)
    return {};
  Value keys = scores->product.getRhs(), bias, mask;
  Axes order = axisRange(0, typeOf(keys).getRank());
  std::swap(order.back(), order[order.size() - 2]);
  keys = toHeads(builder.transpose(keys, order));
  for (Value term : scores->biases)
    bias = bias ? builder.binary(BinaryKind::Add, bias, toHeads(term))
                : toHeads(term);
  if (scores->masking) {
    mask = scores->masking.getCondition();
    mask = toHeads(scores->masksIfTrue ? builder.unary(UnaryKind::Not, mask)
                                       : mask);
  }

  Value queries = toHeads(scores->product.getLhs());
  AttentionOp attention = builder.attention(queries, keys, toHeads(op.getRhs()),
                                            scale, Hiding::Select);
  attention.setSafe(softmax.getName() == "safe_softmax");
  if (scores->cap)
    attention.setSoftCapAttr(builder.getF64FloatAttr(*scores->cap));
  if (bias)
    attention.getBiasMutable().assign(bias);
  if (mask)
    attention.getMaskMutable().assign(mask);
  if (mask && scores->filler != -HUGE_VAL)
    attention.setFillerAttr(builder.getF64FloatAttr(scores->filler));
  return builder.reshape(builder.transpose(attention, {0, 2, 1, 3}),
                         shapeOf(op));
}

/// The broadcast behind `value`, if `value` repeats each head as grouped-query
/// attention does; or null.
static Value matchRepeatedHeads(Value value) {
  if (auto reshape = value.getDefiningOp<ReshapeOp>())
    if (auto repeat = reshape.getInput().getDefiningOp<BroadcastOp>()) {
      Shape shape = shapeOf(value), split = shapeOf(repeat);
      if (split.size() == 5 && split[1].isConstant() && split[2].isConstant() &&
          shape == Shape{split[0], split[1] * split[2], split[3], split[4]} &&
          !llvm::is_contained(repeat.getAxes(), 2))
        return repeat;
    }
  return {};
}

static void shareHeads(Builder &builder, AttentionOp op) {
  Value key = matchRepeatedHeads(op.getKey()),
        value = matchRepeatedHeads(op.getValue());
  if (!key || !value || shapeOf(key)[1] != shapeOf(value)[1] ||
      !isKnownLess(0, shapeOf(key)[1] * shapeOf(key)[2]))
    return;
  auto takeFirst = [&](Value repeated) {
    Shape shape = withSize(shapeOf(repeated), 2, 1);
    return builder.reshape(builder.slice(repeated, Shape(5, 0), shape),
                           pick(shape, Axes{0, 1, 3, 4}));
  };
  op.getKeyMutable().set(takeFirst(key));
  op.getValueMutable().set(takeFirst(value));
}

/// If `value` is a view of 16-bit floats that were widened, builds the same
/// view of the 16-bit floats themselves. Otherwise returns null.
static Value matchWidened(Builder &builder, Value value) {
  Operation *op = value.getDefiningOp();
  if (isa_and_present<ConvertOp>(op))
    return isHalf(dtypeOf(op->getOperand(0))) ? op->getOperand(0) : Value();
  Value input = op && op->hasTrait<View>()
                    ? matchWidened(builder, op->getOperand(0))
                    : Value();
  if (!input)
    return {};
  Value view = builder.clone(*op)->getResult(0);
  view.getDefiningOp()->setOperand(0, input);
  view.setType(typeOf(value).withDType(dtypeOf(input)));
  return view;
}

/// Lets the op read a KV cache of 16-bit floats without a widened copy.
static void readNarrowKeys(Builder &builder, AttentionOp op) {
  if (dtypeOf(op.getKey()) != DType::Float32)
    return;
  Value key = matchWidened(builder, op.getKey()),
        value = matchWidened(builder, op.getValue());
  if (!key || !value || dtypeOf(key) != dtypeOf(value))
    return;
  op.getKeyMutable().set(key);
  op.getValueMutable().set(value);
}

namespace {
struct FormAttentionPass
    : prim::impl::FormAttentionPassBase<FormAttentionPass> {
  void runOnOperation() override {
    getOperation().walk([&](MatmulOp op) {
      Builder builder(&getContext());
      builder.moveBefore(op);
      if (Value replacement = formAttention(builder, op))
        op.replaceAllUsesWith(replacement);
    });
    getOperation().walk([&](AttentionOp op) {
      Builder builder(&getContext());
      builder.moveBefore(op);
      extractBand(builder, op);
      shareHeads(builder, op);
      readNarrowKeys(builder, op);
    });
  }
};
} // namespace
