//===- Attention.cpp - The attention op, and its expansion ----------------===//

#include "braze/Dialect/Prim/IR/Builder.h"

#include <cmath>

using namespace braze;
using namespace braze::prim;

TensorType AttentionOp::inferType(Value query, Value value) {
  Shape shape = shapeOf(query);
  return getTensorType(query.getContext(),
                       {shape[0], shape[2], shape[1], shapeOf(value)[3]},
                       getComputeType(dtypeOf(query)));
}

LogicalResult AttentionOp::verify() {
  TensorType query = typeOf(getQuery());
  Shape q = query.getShape(), k = shapeOf(getKey()), v = shapeOf(getValue());
  bool isWidened =
      query.getDType() == DType::Float32 && isHalf(dtypeOf(getKey()));
  TensorType stored = isWidened ? typeOf(getKey()) : query;
  if (q.size() != 4 || k.size() != 4 || v.size() != 4 ||
      !isFloat(query.getDType()) ||
      getKey().getType() != stored.withShape({q[0], k[1], k[2], q[3]}) ||
      getValue().getType() != stored.withShape({q[0], k[1], k[2], v[3]}) ||
      (q[1] != k[1] && (!isKnownLess(0, k[1]) || mod(q[1], k[1]) != 0)))
    return emitOpError("needs queries, keys and values of rank 4 that fit");
  TensorType result = inferType(getQuery(), getValue()),
             scores = result.withShape(withSize(q, 3, k[2]));
  if (getScale().getType() != result.withShape({}) ||
      (getBias() && getBias().getType() != scores) ||
      (getMask() && getMask().getType() != scores.withDType(DType::Bool)))
    return emitOpError("needs a scalar scale, and a bias and a mask that fit ")
           << scores;
  if ((getMask() && getHiding() == Hiding::Skip) ||
      (getFiller() && (getHiding() != Hiding::Select || hasBand())))
    return emitOpError("cannot skip by a mask, or have a filler unless it "
                       "selects by a mask alone");
  if (getType() != result)
    return emitOpError("needs the result type ") << result;
  return success();
}

double AttentionOp::getHiddenScore() {
  return getFiller() ? getFillerAttr().getValueAsDouble() : -HUGE_VAL;
}

Size AttentionOp::getKeyHead(Size head) {
  Size heads = shapeOf(getQuery())[1], keyHeads = shapeOf(getKey())[1];
  return heads == keyHeads ? head : floorDiv(head, floorDiv(heads, keyHeads));
}

std::pair<Size, Size> AttentionOp::getBand(Size position) {
  Size first = 0, end = shapeOf(getKey())[2];
  if (std::optional<Size> behind = getBehind())
    first = max(position - *behind, 0);
  if (std::optional<Size> length = getKeyLength())
    end = min(end, *length);
  if (std::optional<Size> ahead = getAhead())
    end = min(end, position + *ahead + 1);
  return {first, end};
}

bool AttentionOp::hasFixedWidths(int64_t mostWidth) {
  auto fits = [&](Value operand) {
    int64_t width = shapeOf(operand).back().getConstant().value_or(0);
    return width > 0 && width <= mostWidth &&
           typeOf(operand).getNumElements() != 0;
  };
  return getType().getDType() == DType::Float32 && fits(getQuery()) &&
         fits(getValue());
}

namespace {
class Expansion {
public:
  Expansion(Builder &builder, AttentionOp op)
      : builder(builder), op(op), dtype(dtypeOf(op)),
        pairs{shapeOf(op.getQuery())[2], shapeOf(op.getKey())[2]},
        scores(withSize(shapeOf(op.getQuery()), 3, pairs[1])) {}

  Value build();

private:
  Value like(Value model, double number) {
    return builder.broadcast(builder.floatConstant(number, dtypeOf(model)),
                             shapeOf(model), {});
  }
  Value equals(Value x, double number) {
    return builder.compare(Predicate::Eq, x, like(x, number));
  }
  /// Multiplies each query head's matrix in `lhs` by its key head's in `rhs`.
  Value multiply(Value lhs, Value rhs);
  /// The first key in each query's band, and the end of the band.
  std::pair<Value, Value> findBand();
  /// Whether each key is in each query's band.
  Value buildBand();
  Value score();
  Value softmax(Value x);
  Value mixVisible(Value weights);

  Builder &builder;
  AttentionOp op;
  DType dtype;
  Shape pairs, scores;
};
} // namespace

Value Expansion::multiply(Value lhs, Value rhs) {
  rhs = builder.convert(rhs, dtypeOf(lhs));
  Shape left = shapeOf(lhs), right = shapeOf(rhs);
  if (left[1] == right[1])
    return builder.matmul(lhs, rhs);
  Size rows = floorDiv(left[1], right[1]) * left[2];
  return builder.reshape(
      builder.matmul(builder.reshape(lhs, {left[0], right[1], rows, left[3]}),
                     rhs),
      withSize(left, 3, right[3]));
}

std::pair<Value, Value> Expansion::findBand() {
  auto spread = [&](Size size) {
    return builder.broadcast(builder.intConstant(size), pairs[0], {});
  };
  auto locate = [&](std::optional<Size> offset, Size otherwise, Size limit) {
    Value place =
        offset ? builder.binary(BinaryKind::Add, builder.iota(pairs[0], 0),
                                spread(*offset))
               : spread(otherwise);
    return builder.binary(BinaryKind::Max,
                          builder.binary(BinaryKind::Min, place, spread(limit)),
                          spread(0));
  };
  std::optional<Size> behind = op.getBehind(), ahead = op.getAhead();
  Size length = min(op.getKeyLength().value_or(pairs[1]), pairs[1]);
  return {locate(behind ? -*behind : behind, 0, length),
          locate(ahead ? *ahead + 1 : ahead, length, length)};
}

Value Expansion::buildBand() {
  auto [first, end] = findBand();
  Value key = builder.iota(pairs, 1);
  Value isBefore =
      builder.compare(Predicate::Lt, key, builder.broadcast(end, pairs, 0));
  if (!op.getBehind())
    return isBefore;
  return builder.binary(
      BinaryKind::And, isBefore,
      builder.compare(Predicate::Le, builder.broadcast(first, pairs, 0), key));
}

Value Expansion::score() {
  Value x = builder.binary(
      BinaryKind::Mul,
      multiply(op.getQuery(), builder.transpose(op.getKey(), {0, 1, 3, 2})),
      builder.broadcast(op.getScale(), scores, {}));
  if (op.getSoftCap()) {
    Value cap = like(x, op.getSoftCapAttr().getValueAsDouble());
    x = builder.binary(
        BinaryKind::Mul,
        builder.unary(UnaryKind::Tanh, builder.binary(BinaryKind::Div, x, cap)),
        cap);
  }
  if (op.getBias())
    x = builder.binary(BinaryKind::Add, x, op.getBias());

  SmallVector<Value> masks;
  if (op.getMask())
    masks.push_back(op.getMask());
  if (op.hasBand())
    masks.push_back(builder.broadcast(buildBand(), scores, {2, 3}));
  Value hidden = like(x, op.getHiddenScore());
  for (Value mask : masks)
    x = op.getHiding() == Hiding::Add
            ? builder.binary(BinaryKind::Add, x,
                             builder.select(mask, like(x, 0), hidden))
            : builder.select(mask, x, hidden);
  return x;
}

Value Expansion::softmax(Value x) {
  bool isSafe = op.getSafe();
  auto spread = [&](Value row) {
    return builder.broadcast(row, scores, {0, 1, 2});
  };
  return builder.composite(
      isSafe ? "safe_softmax" : "softmax", x, [&](ValueRange in) {
        Value top = builder.reduce(BinaryKind::Max, in[0], 3);
        auto unlessMasked = [&](Value row) {
          return isSafe
                     ? builder.select(equals(top, -HUGE_VAL), like(top, 0), row)
                     : row;
        };
        Value weights = builder.unary(
            UnaryKind::Exp,
            builder.binary(BinaryKind::Sub, in[0], spread(unlessMasked(top))));
        Value total = builder.reduce(BinaryKind::Add, weights, 3);
        return builder.binary(BinaryKind::Mul, weights,
                              spread(unlessMasked(builder.binary(
                                  BinaryKind::Div, like(total, 1), total))));
      });
}

/// Multiplies the weights by the values, so that hidden values have no effect.
/// Zero times an infinity or a NaN is NaN, so non-finite values stay out of the
/// product, and are added afterwards for the queries that see them. A NaN
/// counts as both infinities.
Value Expansion::mixVisible(Value weights) {
  Value value = op.getValue(), wide = builder.convert(value, dtype);
  Value isFinite = builder.compare(
      Predicate::Lt, builder.unary(UnaryKind::Abs, wide), like(wide, HUGE_VAL));
  Value mixed =
      multiply(weights, builder.select(isFinite, value, like(value, 0)));
  Shape shape = shapeOf(value), rows = withSize(shape, 2, pairs[0]);
  Shape grouped = rows;
  grouped.insert(grouped.begin() + 2,
                 scores[1] == shape[1] ? 1 : floorDiv(scores[1], shape[1]));
  std::pair<Value, Value> band = findBand();
  for (double infinity : {HUGE_VAL, -HUGE_VAL}) {
    Value counts = builder.convert(
        builder.binary(BinaryKind::Or, equals(wide, infinity),
                       builder.compare(Predicate::Ne, wide, wide)),
        DType::Int32);
    Value running = builder.pad(
        builder.emit<ScanOp>(counts.getType(), BinaryKind::Add, counts, 2),
        {0, 0, 1, 0}, withSize(shape, 2, shape[2] + 1));
    auto countBefore = [&](Value keys) {
      return builder.gatherAlong(running, 2, builder.broadcast(keys, rows, 2));
    };
    Value isSeen = builder.compare(Predicate::Lt, countBefore(band.first),
                                   countBefore(band.second));
    mixed = builder.select(
        builder.reshape(builder.broadcast(isSeen, grouped, {0, 1, 3, 4}),
                        shapeOf(mixed)),
        builder.binary(BinaryKind::Add, mixed, like(mixed, infinity)), mixed);
  }
  return mixed;
}

Value Expansion::build() {
  Value weights = builder.convert(softmax(score()), dtypeOf(op.getQuery()));
  return builder.transpose(op.getHiding() == Hiding::Skip && op.hasBand()
                               ? mixVisible(weights)
                               : multiply(weights, op.getValue()),
                           {0, 2, 1, 3});
}

Value AttentionOp::expand(Builder &builder) {
  return Expansion(builder, *this).build();
}
