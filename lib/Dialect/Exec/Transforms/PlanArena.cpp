//===- PlanArena.cpp - Gives temporaries their places ---------------------===//

#include "braze/Dialect/Exec/IR/Exec.h"
#include "braze/Dialect/Exec/Transforms/ArenaLayout.h"
#include "braze/Dialect/Exec/Transforms/Passes.h"
#include "llvm/ADT/MapVector.h"

namespace braze::exec {
#define GEN_PASS_DEF_PLANARENAPASS
#include "braze/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace braze::exec

using namespace braze;
using namespace braze::exec;

namespace {
struct PlanArenaPass : exec::impl::PlanArenaPassBase<PlanArenaPass> {
  void runOnOperation() override;
};

/// When each op starts and ends; a loop spans its body.
struct Timeline {
  explicit Timeline(Operation *root) {
    int64_t now = 0;
    root->walk([&](Operation *op, const mlir::WalkStage &stage) {
      if (stage.isBeforeAllRegions())
        starts[op] = ++now;
      ends[op] = now;
      for (Size symbol : prim::getBoundSymbols(op))
        binders[symbol.getAtom()] = op;
    });
  }

  Lifetime getLifetime(AllocOp buffer) const {
    Lifetime lifetime{buffer.getBytes(), starts.lookup(buffer), 0};
    lifetime.last = lifetime.first;
    for (Operation *user : buffer->getUsers())
      lifetime.last = std::max(
          lifetime.last,
          ends.lookup(buffer->getBlock()->findAncestorOpInBlock(*user)));
    return lifetime;
  }

  /// The op after which `size` is known; null if it is known on entry.
  Operation *getLastBinder(Size size) const {
    Operation *last = nullptr;
    size.forEachUnknown([&](const Size::Atom *symbol) {
      Operation *binder = binders.lookup(symbol);
      if (starts.lookup(binder) > starts.lookup(last))
        last = binder;
    });
    return last;
  }

  DenseMap<Operation *, int64_t> starts, ends;
  DenseMap<const Size::Atom *, Operation *> binders;
};
} // namespace

void PlanArenaPass::runOnOperation() {
  Timeline timeline(getOperation());
  // Buffers are grouped by the op that binds their size, and by whether they
  // are inside it: a loop's symbols have one value inside, and another after.
  llvm::MapVector<std::pair<Operation *, unsigned>, SmallVector<AllocOp>>
      segments;
  getOperation().walk([&](AllocOp buffer) {
    Operation *binder = timeline.getLastBinder(buffer.getBytes());
    binder = binder ? binder : getOperation();
    segments[{binder, binder->isAncestor(buffer)}].push_back(buffer);
  });
  int64_t index = 0;
  getOperation().walk([&](SegmentOp taken) {
    index = std::max(index, int64_t(taken.getIndex()) + 1);
  });

  OpBuilder builder(&getContext());
  for (auto &[place, buffers] : segments) {
    ArenaLayout layout = layOutArena(
        llvm::map_to_vector(
            buffers, [&](AllocOp op) { return timeline.getLifetime(op); }),
        bufferAlignment);
    auto [scope, isInside] = place;
    if (isInside)
      builder.setInsertionPointToStart(&scope->getRegion(0).front());
    else
      builder.setInsertionPointAfter(scope);
    Value segment =
        SegmentOp::create(builder, scope->getLoc(), index++, layout.bytes);
    for (auto [buffer, offset] : llvm::zip(buffers, layout.offsets)) {
      builder.setInsertionPoint(buffer);
      buffer.replaceAllUsesWith(
          ViewOp::create(builder, buffer.getLoc(), segment, offset)
              .getBuffer());
      buffer.erase();
    }
  }
}
