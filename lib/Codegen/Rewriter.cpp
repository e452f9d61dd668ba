//===- Rewriter.cpp - The vocabulary of the rewrites ----------------------===//

#include "braze/Codegen/Rewriter.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

Term Term::like(Size value) const {
  return (*rewriter)(rewriter->intConstant(value, dtypeOf(*this)))
      .spread(shape(), {});
}
Term Term::filledWith(double value) const {
  return (*rewriter)(rewriter->floatConstant(value, dtypeOf(*this)))
      .spread(shape(), {});
}
Term Term::to(DType dtype) const {
  return (*rewriter)(rewriter->convert(*this, dtype));
}
Term Term::roundedTo(DType dtype) const {
  // The sum has no bits for a fraction, and ends in those of the integer.
  Term bits = (*rewriter)(
      rewriter->bitcast(*this + filledWith(0x1.8p23), DType::Int32));
  return (bits - bits.like(0x4b400000)).to(dtype);
}
Term Term::reshaped(const Shape &shape) const {
  return (*rewriter)(rewriter->reshape(*this, shape));
}
Term Term::apply(UnaryKind kind) const {
  return (*rewriter)(rewriter->unary(kind, *this));
}
Term Term::spread(const Shape &shape, const Axes &axes) const {
  return (*rewriter)(rewriter->broadcast(*this, shape, axes));
}
Term Term::at(Value positions, int64_t axis) const {
  return (*rewriter)(rewriter->gatherAlong(*this, axis, positions));
}
Term Term::combine(BinaryKind kind, Value other) const {
  return (*rewriter)(rewriter->binary(kind, *this, other));
}
Term Term::reduce(BinaryKind kind, const Axes &axes) const {
  return (*rewriter)(rewriter->reduce(kind, *this, axes));
}
Term Term::choose(Value onTrue, Value onFalse) const {
  return (*rewriter)(rewriter->select(*this, onTrue, onFalse));
}
Term Term::operator~() const { return apply(UnaryKind::Not); }
Term Term::compare(Predicate predicate, Term other) const {
  return (*rewriter)(rewriter->compare(predicate, *this, other));
}

Term Term::only(Term mask, BinaryKind kind) const {
  return mask.choose(*this,
                     (*rewriter)(rewriter->identity(kind, dtypeOf(*this)))
                         .spread(shape(), {}));
}

Terms Rewriter::repeat(Size symbol, Size first, Size next, Size condition,
                       const Terms &inits, Body body) {
  auto wrap = [&](ValueRange values) {
    return Terms(llvm::map_range(values, std::ref(*this)));
  };
  SmallVector<Value> values(inits.begin(), inits.end());
  std::unique_ptr<Block> block = makeBlock(ValueRange(values).getTypes());
  within(*block, [&] {
    Terms results = body(symbol, wrap(block->getArguments()));
    YieldOp::create(*this, getLoc(),
                    SmallVector<Value>(results.begin(), results.end()),
                    Shape{next});
  });
  auto loop = LoopOp::create(*this, getLoc(), block->getArgumentTypes(),
                             condition, Shape{symbol}, Shape{first}, values);
  loop.getBody().push_back(block.release());
  return wrap(loop.getResults());
}

Terms Rewriter::repeatDoubling(Size limit, const Terms &inits, Body body) {
  Size step = getSizeTable().makeSymbol("r");
  return repeat(step, 1, step * 2, limit - step, inits, body);
}

Terms Rewriter::repeatHalving(Size first, const Terms &inits, Body body) {
  Size step = getSizeTable().makeSymbol("r");
  return repeat(step, first, floorDiv(step, 2), step, inits, body);
}

Value Rewriter::unlessEmpty(Size size, Value otherwise,
                            function_ref<Value()> build) {
  if (size == 0)
    return otherwise;
  if (isKnownLess(0, size))
    return build();
  return branch(size,
                [&](bool isFull) { return isFull ? build() : otherwise; });
}
