//===- AdvanceWrites.cpp - Overwrite arguments as early as is safe --------===//

#include "braze/Dialect/Exec/IR/Overwriting.h"
#include "braze/Dialect/Exec/Transforms/Passes.h"

namespace braze::exec {
#define GEN_PASS_DEF_ADVANCEWRITESPASS
#include "braze/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace braze::exec

using namespace braze;
using namespace braze::exec;

/// Whether the kernel's result is a few numbers, such as an optimizer's
/// factors. Such kernels move up too, so that they do not hold an update back.
static bool isTiny(DispatchOp op) {
  return !op.getOutputs().empty() &&
         isKnownAtMost(prim::typeOf(op.getResult(0)).getNumBytes(),
                       bufferAlignment);
}

/// Whether the op only decides if the call fails. That includes a call-out with
/// no inputs and an unused result, which asks whether the call has failed in
/// another process.
static bool isCheck(Operation *op) {
  if (auto dispatch = dyn_cast<DispatchOp>(op))
    return dispatch.getBlame().has_value();
  if (auto call = dyn_cast<prim::CallOutOp>(op))
    return call.getInputs().empty() && call->use_empty();
  return isa<prim::RequireOp>(op);
}

/// Moves the checks, the tiny kernels and `writes` up to their dependencies.
/// None passes an op that can fail, so the first failure stays the first.
static void advance(Block &body, const LateWrites &writes) {
  // `places` has each op's sort key. An op that advances takes the key of its
  // latest dependency, and so lands just after that op.
  DenseMap<Operation *, int64_t> places;
  SmallVector<Operation *> ops;
  int64_t barrier = 0;
  for (Operation &op : body) {
    int64_t place = std::ssize(ops);
    auto dispatch = dyn_cast<DispatchOp>(op);
    SmallVector<Value> written;
    for (Value result : op.getResults())
      if (Value argument = writes.lookup(result))
        written.push_back(argument);
    if (isCheck(&op) || !written.empty() || (dispatch && isTiny(dispatch))) {
      place = barrier;
      for (Value operand : op.getOperands())
        place = std::max(place, places.lookup(operand.getDefiningOp()));
      for (Value argument : written)
        for (Operation *reader : argument.getUsers())
          place = std::max(place,
                           places.lookup(body.findAncestorOpInBlock(*reader)));
    }
    if (isFallible(&op))
      barrier = place;
    places[&op] = place;
    ops.push_back(&op);
  }
  llvm::sort(ops, [&](Operation *a, Operation *b) {
    return places[a] == places[b] ? a->isBeforeInBlock(b)
                                  : places[a] < places[b];
  });
  for (Operation *op : ops)
    op->moveBefore(&body, body.end());
}

namespace {
struct AdvanceWritesPass
    : exec::impl::AdvanceWritesPassBase<AdvanceWritesPass> {
  void runOnOperation() override;
};
} // namespace

void AdvanceWritesPass::runOnOperation() {
  mlir::func::FuncOp function = getOperation();
  auto isWrite = [&](unsigned result) {
    return function.getResultAttr(result, prim::writesAttrName) != nullptr;
  };
  if (!function.getBody().hasOneBlock() ||
      llvm::none_of(llvm::seq(function.getNumResults()), isWrite))
    return;
  // The first round moves the checks up. More writes then follow the last
  // check, and the second round can move those.
  for (int round = 0; round < 2; ++round)
    advance(function.front(), findLateWrites(function));
}
