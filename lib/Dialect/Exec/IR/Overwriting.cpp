//===- Overwriting.cpp - Kernels that may run in place --------------------===//

#include "braze/Dialect/Exec/IR/Overwriting.h"

using namespace braze;

bool exec::mayOverwrite(KernelOp kernel, unsigned argument) {
  Block &body = kernel.getBlock();
  Value output = kernel.getOutput();
  if (!output || output.getType() != body.getArgument(argument).getType())
    return false;
  llvm::SmallPtrSet<Value, 8> derived{body.getArgument(argument)};
  for (Operation &op : body.without_terminator()) {
    bool reads = llvm::any_of(op.getOperands(),
                              [&](Value x) { return derived.contains(x); });
    if (op.hasTrait<prim::Elementwise>()) {
      if (reads)
        derived.insert(op.getResult(0));
    } else if (reads || !(op.hasTrait<prim::View>() || prim::isGenerated(&op) ||
                          isa<prim::GatherOp>(op))) {
      return false;
    }
  }
  return true;
}
