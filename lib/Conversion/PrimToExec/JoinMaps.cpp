//===- JoinMaps.cpp - Maps that share one pass over memory ----------------===//

#include "JoinMaps.h"

#include "Fusion.h"
#include "braze/Dialect/Exec/IR/Exec.h"

#include "llvm/ADT/SetVector.h"

using namespace braze;
using namespace braze::prim;

namespace {
/// What a root's kernel takes from memory.
struct Reads {
  Reads(Operation *root, const llvm::DenseSet<Operation *> &roots);

  llvm::SmallSetVector<Value, 8> tensors;
  /// The members of `tensors` that are read at other indices than the output's.
  llvm::SmallDenseSet<Value> moved;
  size_t ops = 0;
  /// Whether the kernel is a map with no transposition, and so can share its
  /// loops with another map.
  bool isPlainMap;
};

class Joiner {
public:
  void visitRoot(Operation *root, const Reads &reads);
  /// Stops the group that computes `value` from growing, since the value is
  /// needed here.
  void close(Value value);
  void closeAll() { open.shrink_and_clear(); }

  DenseMap<Operation *, RootGroup> groups;

private:
  /// Maps each member of a group that may still grow to the group's last
  /// member, which is its key in `groups`.
  DenseMap<Operation *, Operation *> open;
  /// For each tensor, the latest map that has read all of it.
  DenseMap<Value, Operation *> readers;
  /// The number of ops in each group's kernel, keyed as `groups` is.
  DenseMap<Operation *, size_t> opCounts;
};
} // namespace

Reads::Reads(Operation *root, const llvm::DenseSet<Operation *> &roots)
    : isPlainMap(root->hasTrait<Elementwise>()) {
  // Each op, and whether the index has changed on the way to it.
  llvm::SmallSetVector<llvm::PointerIntPair<Operation *, 1, bool>, 16> fused;
  fused.insert({root, false});
  for (size_t i = 0; i < fused.size(); ++i) {
    Operation *op = fused[i].getPointer();
    bool hasMoved = fused[i].getInt() || !op->hasTrait<Elementwise>();
    isPlainMap &= exec::isMapOp(op) && !isa<TransposeOp>(op);
    for (Value operand : op->getOperands()) {
      Operation *source = operand.getDefiningOp();
      if (source && isFusible(source) && !roots.contains(source)) {
        fused.insert({source, hasMoved});
        continue;
      }
      tensors.insert(operand);
      if (hasMoved)
        moved.insert(operand);
    }
  }
  ops = fused.size();
}

void Joiner::close(Value value) {
  if (Operation *last = open.lookup(value.getDefiningOp()))
    for (Operation *member : groups[last])
      open.erase(member);
}

void Joiner::visitRoot(Operation *root, const Reads &reads) {
  // Larger kernels would run out of registers.
  constexpr size_t mostMembers = 6, mostOps = 96;
  for (Value tensor : reads.tensors)
    if (!reads.isPlainMap || reads.moved.contains(tensor))
      close(tensor);
  if (!reads.isPlainMap) {
    groups[root] = {root};
    return;
  }

  // Try the groups whose results this root reads first, because any of those
  // that it does not join must be closed.
  TensorType type = typeOf(root->getResult(0));
  SmallVector<Operation *> relatives;
  for (Value tensor : reads.tensors)
    relatives.push_back(tensor.getDefiningOp());
  for (Value tensor : reads.tensors) {
    if (typeOf(tensor).getNumElements() != type.getNumElements())
      continue;
    relatives.push_back(readers[tensor]);
    readers[tensor] = root;
  }
  RootGroup group;
  size_t ops = reads.ops;
  for (Operation *relative : relatives) {
    Operation *last = open.lookup(relative);
    if (!last || last->getBlock() != root->getBlock() ||
        shapeOf(last->getResult(0)) != Shape(type.getDims()) ||
        group.size() + groups[last].size() >= mostMembers ||
        ops + opCounts[last] > mostOps)
      continue;
    close(last->getResult(0));
    llvm::append_range(group, groups[last]);
    groups.erase(last);
    ops += opCounts[last];
  }
  for (Value tensor : reads.tensors)
    close(tensor);

  group.push_back(root);
  llvm::sort(group,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  for (Operation *member : group)
    open[member] = root;
  opCounts[root] = ops;
  groups[root] = std::move(group);
}

DenseMap<Operation *, RootGroup>
braze::joinMaps(Block &body, const llvm::DenseSet<Operation *> &roots) {
  Joiner joiner;
  body.walk([&](Operation *op) {
    // A group runs at the position of its last member. Moving a read past one
    // of these ops would keep the op from working in place.
    if (isa<UpdateSliceOp, ScatterOp, LoopOp>(op))
      joiner.closeAll();
    if (roots.contains(op))
      joiner.visitRoot(op, Reads(op, roots));
    else if (!isFusible(op))
      for (Value operand : op->getOperands())
        joiner.close(operand);
  });
  return std::move(joiner.groups);
}
