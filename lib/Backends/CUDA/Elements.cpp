//===- Elements.cpp - Scatters and checks, a thread to an element ---------===//

#include "Generators.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cuda;
using namespace braze::prim;

bool cuda::generateScatter(ElementEmitter &emitter, CudaFrame &frame) {
  auto op = llvm::dyn_cast_if_present<ScatterOp>(emitter.getKernel().getRoot());
  if (!op || (op.getKind() ? getInfo(dtypeOf(op)).bytes < 4
                           : !op->hasAttr(unorderedAttrName)))
    return false;
  Shape shape = shapeOf(op.getUpdates());
  frame.parallel(product(shape), 0, [&](Size task) {
    Index index = delinearize(task, shape), target;
    for (auto [indices, extent] : llvm::zip(op.getIndices(), shapeOf(op)))
      target.push_back(emitter.indexElement(indices, index, extent));
    Val value = emitter.element(op.getUpdates(), index);
    if (std::optional<BinaryKind> kind = op.getKind())
      frame.combineAtomically(
          emitter.addressOf(op.getBase(), target), *kind, value,
          [&](Val a, Val b) { return emitter.combine(*kind, a, b); });
    else
      emitter.storeOutput(target, value);
  });
  return true;
}

bool cuda::generateCheck(ElementEmitter &emitter, CudaFrame &frame) {
  auto op = llvm::dyn_cast_if_present<AssertOp>(emitter.getKernel().getRoot());
  if (!op)
    return false;
  Shape shape = shapeOf(op.getCondition());
  frame.parallel(product(shape), 0, [&](Size task) {
    emitter.checkElement(op, delinearize(task, shape));
  });
  return true;
}
