//===- FormKernels.cpp - Outlines fused primitives as kernels -------------===//

#include "Fusion.h"
#include "JoinMaps.h"
#include "LongSum.h"
#include "braze/Conversion/Passes.h"
#include "braze/Dialect/Exec/IR/Exec.h"
#include "braze/Dialect/Prim/IR/Builder.h"
#include "mlir/IR/AttrTypeSubElements.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringMap.h"

namespace braze {
#define GEN_PASS_DEF_FORMKERNELSPASS
#include "braze/Conversion/Passes.h.inc"
} // namespace braze

using namespace braze;

namespace {
/// A kernel under construction, and what its caller passes.
struct Outline {
  Outline(const RootGroup &group, const llvm::DenseSet<Operation *> &roots);

  /// Names the symbols `p0`, `p1`, ..., so that kernels compare equal whatever
  /// their callers' symbols are.
  void parameterize(const SizeRanges &ranges);

  mlir::OwningOpRef<exec::KernelOp> kernel;
  SmallVector<Value> arguments;
  /// The values that the kernel's outputs replace.
  SmallVector<Value> results;
  Shape sizes;
  /// The op that gives the kernel its name and its source location.
  Operation *lead;
};

struct FormKernelsPass : braze::impl::FormKernelsPassBase<FormKernelsPass> {
  using Base::Base;

  void runOnOperation() override;

private:
  exec::KernelOp intern(Outline &outline);

  /// The distinct kernels, keyed by their printed text.
  llvm::StringMap<exec::KernelOp> kernels;
};
} // namespace

/// Whether the host or a kernel outside `group` reads `value`.
static bool escapes(Value value, const RootGroup &group,
                    const llvm::DenseSet<Operation *> &roots) {
  llvm::SmallSetVector<Operation *, 16> users(value.user_begin(),
                                              value.user_end());
  for (size_t i = 0; i < users.size(); ++i) {
    Operation *user = users[i];
    if (llvm::is_contained(group, user))
      continue;
    if (roots.contains(user) || !isFusible(user))
      return true;
    users.insert(user->user_begin(), user->user_end());
  }
  return false;
}

Outline::Outline(const RootGroup &group,
                 const llvm::DenseSet<Operation *> &roots)
    : lead(group.back()) {
  Operation *root = group.back();
  OpBuilder builder(root->getContext());
  kernel = exec::KernelOp::create(builder, root->getLoc(), "kernel", Shape(),
                                  prim::SizeAttr(), prim::SizeAttr());
  Block *block = builder.createBlock(&kernel->getBody());
  auto addArgument = [&](Value value) {
    arguments.push_back(value);
    return block->addArgument(value.getType(), value.getLoc());
  };

  mlir::IRMapping mapping;
  auto copy = [&](auto &self, Value value) -> void {
    if (mapping.contains(value))
      return;
    Operation *op = value.getDefiningOp();
    if (!op || !isFusible(op) || roots.contains(op)) {
      mapping.map(value, addArgument(value));
      return;
    }
    for (Value operand : op->getOperands())
      self(self, operand);
    builder.clone(*op, mapping);
    if (exec::isAnchor(op))
      lead = op;
  };

  // The tensor that is updated in place gets an argument of its own, even if
  // the kernel also reads it.
  bool isInPlace = isa<prim::UpdateSliceOp, prim::ScatterOp>(root);
  Value base = isInPlace ? addArgument(root->getOperand(0)) : Value();
  Operation *last = nullptr;
  SmallVector<Value> outputs;
  for (Operation *member : group) {
    for (Value operand : member->getOperands().drop_front(isInPlace))
      copy(copy, operand);
    last = builder.clone(*member, mapping);
    if (member == root || escapes(member->getResult(0), group, roots)) {
      llvm::append_range(results, member->getResults());
      llvm::append_range(outputs, last->getResults());
    }
  }
  if (isInPlace)
    last->setOperand(0, base);
  if (auto check = dyn_cast<prim::AssertOp>(last)) {
    check.setBlame(prim::Blame::Execution);
    check.setMessage("");
  }
  prim::YieldOp::create(builder, root->getLoc(), outputs);

  kernel->walk([](prim::CompositeOp composite) {
    if (!composite.hasGenerator())
      composite.expand();
  });
  for (auto packed : llvm::to_vector(kernel->getOps<prim::DequantizeOp>())) {
    prim::Builder expander(builder, packed);
    packed.replaceAllUsesWith(packed.expand(expander));
    packed.erase();
  }
  parameterize(prim::getSizeRanges(root));
}

void Outline::parameterize(const SizeRanges &ranges) {
  llvm::SmallDenseMap<const Size::Atom *, Size> renamed;
  // The loops in a composite's body bind symbols of their own.
  llvm::SmallPtrSet<const Size::Atom *, 4> own;
  kernel->walk([&](Operation *op) {
    for (Size symbol : prim::getBoundSymbols(op)) {
      renamed[symbol.getAtom()] = symbol;
      own.insert(symbol.getAtom());
    }
  });
  Shape dims;
  for (Value value : llvm::concat<Value>(arguments, results))
    llvm::append_range(dims, prim::typeOf(value).getDims());
  std::optional<LongSum> sum = LongSum::find(dims);
  Shape parameters;
  mlir::NamedAttrList parameterRanges;
  auto getParameter = [&](const Size::Atom *atom) {
    auto [entry, isNew] = renamed.try_emplace(atom);
    if (!isNew)
      return entry->second;
    std::string name = "p" + std::to_string(sizes.size());
    entry->second = atom->isNonNegative ? atom->table->getSymbol(name)
                                        : atom->table->getInteger(name);
    Size size = Size::of(atom);
    auto [least, most, hint] = ranges.get(
        sizes.emplace_back(sum && size == sum->name ? sum->total : size));
    if (least.value_or(0) > 0 || most || hint)
      parameterRanges.set(
          name, prim::RangeAttr::get(kernel->getContext(), least, most, hint));
    return parameters.emplace_back(entry->second);
  };
  if (sum)
    getParameter(sum->name.getAtom());
  else
    kernel->walk(
        [&](Operation *op) { prim::forEachUnknown(op, getParameter); });
  if (sizes.empty())
    return;

  // Each long subexpression of a size becomes a parameter that the host
  // computes, which keeps kernels short.
  auto rename = [&](Size size) {
    size = sum ? sum->shorten(size) : size;
    return size.substituteNamed([&](const Size::Atom *atom) {
      return llvm::any_of(atom->unknowns,
                          [&](const auto *x) { return own.contains(x); })
                 ? std::nullopt
                 : std::optional(getParameter(atom));
    });
  };
  mlir::AttrTypeReplacer replacer;
  replacer.addReplacement([&](prim::TensorType type) {
    return type.withShape(llvm::map_to_vector(type.getDims(), rename));
  });
  replacer.addReplacement([&](prim::SizeAttr size) {
    return prim::SizeAttr::get(size.getContext(), rename(size.getValue()));
  });
  replacer.addReplacement([&](prim::SizesAttr list) {
    return prim::SizesAttr::get(list.getContext(),
                                llvm::map_to_vector(list.getValues(), rename));
  });
  replacer.recursivelyReplaceElementsIn(*kernel, /*replaceAttrs=*/true,
                                        /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
  kernel->setParameters(parameters);
  if (!parameterRanges.empty())
    (*kernel)->setAttr(prim::rangesAttrName,
                       parameterRanges.getDictionary(kernel->getContext()));
}

exec::KernelOp FormKernelsPass::intern(Outline &outline) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  outline.kernel->print(
      stream, mlir::OpPrintingFlags().enableDebugInfo(false).assumeVerified());
  exec::KernelOp &kernel = kernels[text];
  if (kernel)
    return kernel;

  StringRef name = outline.lead->getName().stripDialect();
  if (auto composite = dyn_cast<prim::CompositeOp>(outline.lead))
    name = composite.getName();
  else if (outline.lead->hasTrait<prim::Elementwise>())
    name = "map";
  else if (outline.lead->hasTrait<prim::View>())
    name = "copy";
  kernel = outline.kernel.release();
  kernel.setSymName((name + "_" + Twine(kernels.size() - 1)).str());
  kernel->setLoc(outline.lead->getLoc());
  getOperation().push_back(kernel);
  return kernel;
}

void FormKernelsPass::runOnOperation() {
  kernels.clear();
  for (auto function :
       llvm::to_vector(getOperation().getOps<mlir::func::FuncOp>())) {
    prim::eraseDeadOps(function.front());
    llvm::DenseSet<Operation *> roots = chooseKernelRoots(function.front());
    SmallVector<Operation *> ordered;
    function.walk([&](Operation *op) {
      if (roots.contains(op))
        ordered.push_back(op);
    });
    DenseMap<Operation *, RootGroup> groups;
    if (joinsMaps)
      groups = joinMaps(function.front(), roots);

    for (Operation *root : ordered) {
      RootGroup group = joinsMaps ? groups.lookup(root) : RootGroup{root};
      if (group.empty())
        continue;
      Outline outline(group, roots);
      auto check = dyn_cast<prim::AssertOp>(root);
      OpBuilder builder(root);
      auto dispatch = exec::DispatchOp::create(
          builder, outline.lead->getLoc(),
          ValueRange(outline.results).getTypes(), intern(outline).getSymName(),
          outline.sizes, outline.arguments,
          check ? check.getBlameAttr() : nullptr,
          check ? check.getMessageAttr() : nullptr);
      for (auto [old, output] :
           llvm::zip(outline.results, dispatch.getOutputs()))
        old.replaceAllUsesWith(output);
      // Only the root is erased here. The other members may still have dead
      // users, and are erased with them below.
      for (Operation *member : group)
        roots.erase(member);
      root->erase();
    }
    prim::eraseDeadOps(function.front());
  }
}
