//===- PrimSymbols.cpp - Where symbols are bound and used -----------------===//

#include "braze/Dialect/Prim/IR/Prim.h"

using namespace braze;
using namespace braze::prim;
using Scope = llvm::SmallPtrSet<const Size::Atom *, 8>;

void prim::forEachUnknown(Operation *op,
                          function_ref<void(const Size::Atom *)> visit) {
  auto visitSizes = [&](ArrayRef<Size> sizes) {
    for (Size size : sizes)
      size.forEachUnknown(visit);
  };
  auto visitType = [&](Type type) {
    if (auto tensor = dyn_cast<TensorType>(type))
      visitSizes(tensor.getDims());
  };
  llvm::for_each(op->getOperandTypes(), visitType);
  llvm::for_each(op->getResultTypes(), visitType);
  for (mlir::NamedAttribute named : op->getAttrDictionary()) {
    if (auto size = dyn_cast<SizeAttr>(named.getValue()))
      visitSizes(size.getValue());
    else if (auto sizes = dyn_cast<SizesAttr>(named.getValue()))
      visitSizes(sizes.getValues());
    else if (auto type = dyn_cast<mlir::TypeAttr>(named.getValue()))
      visitType(type.getValue());
  }
}

const Size::Atom *prim::getBoundSymbol(Operation *op) {
  auto symbol = op->getAttrOfType<SizeAttr>("symbol");
  return symbol ? symbol.getValue().getAtom() : nullptr;
}

static LogicalResult verifyBlock(Block &block, Scope scope) {
  for (Operation &op : block) {
    const Size::Atom *bound = getBoundSymbol(&op), *unbound = nullptr;
    if (bound && !scope.insert(bound).second)
      return op.emitOpError("binds '") << bound->text << "' a second time";
    forEachUnknown(&op, [&](const Size::Atom *atom) {
      if (!scope.contains(atom))
        unbound = atom;
    });
    if (unbound)
      return op.emitOpError("uses '") << unbound->text << "', which is unbound";
    for (mlir::Region &region : op.getRegions())
      if (failed(verifyBlock(region.front(), scope)))
        return failure();
    if (op.getNumRegions())
      scope.erase(bound);
  }
  return success();
}

LogicalResult prim::verifySymbols(Block &body, ArrayRef<TensorType> arguments) {
  Scope scope;
  for (TensorType type : arguments) {
    for (Size size : type.getDims()) {
      const Size::Atom *atom = size.getAtom();
      if (atom && atom->kind == Size::Atom::Kind::Symbol)
        scope.insert(atom);
      else if (!size.isConstant())
        return body.getParentOp()->emitOpError("has an argument of size ")
               << size.str() << ", which is neither a constant nor a symbol";
    }
  }
  return verifyBlock(body, scope);
}
