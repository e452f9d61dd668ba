//===- Attributes.cpp - Module attributes that calls change ---------------===//

#include "Attributes.h"

#include "braze/Support/Diagnostics.h"

#include "mlir/IR/Dominance.h"

using namespace braze;
using namespace braze::rules;
using Objects = std::vector<Object>;

/// The name under which users know a change to an attribute.
static constexpr llvm::StringLiteral opName = "prim::SetAttr";

/// Appends `object` and, recursively, all that it may hold.
static void listParts(const Object &object, Objects &parts) {
  parts.push_back(object);
  if (const auto *choice = object.get<Choice>())
    for (int64_t option : choice->listLive())
      listParts(choice->options[option], parts);
  if (const PackedList *packed = object.getPacked()) {
    parts.emplace_back(packed->getLength());
    llvm::append_range(parts, packed->getSources());
  }
  if (const auto *container = object.get<ContainerRef>()) {
    (*container)->expectCurrent();
    parts.emplace_back(std::ssize((*container)->elements));
    for (const Object &element : (*container)->elements)
      listParts(element, parts);
  }
}

static Objects listParts(const Object &object) {
  Objects parts;
  listParts(object, parts);
  return parts;
}

/// A deep copy, which later changes and writes to `object` do not affect.
static Object copyAll(const Object &object) {
  if (const auto *tensor = object.get<TensorRef>())
    return tensor->read();
  const auto *container = object.get<ContainerRef>();
  if (!container)
    return object;
  auto copy = std::make_shared<Container>(**container);
  for (Object &element : copy->elements)
    element = copyAll(element);
  return copy;
}

namespace {
/// The pieces of an attribute's state: its tensors, and then an integer for
/// each symbol that no tensor's shape binds.
struct Layout {
  explicit Layout(const Crossing &crossing) {
    crossing.declare(symbols, types);
    tensorCount = types.size();
    for (auto [i, symbol] : llvm::enumerate(symbols))
      if (llvm::none_of(types, [&](Type type) {
            return llvm::is_contained(cast<prim::TensorType>(type).getDims(),
                                      symbol);
          }))
        integers.push_back(int64_t(i));
    types.append(
        integers.size(),
        prim::getTensorType(Emitter::get().getContext(), {}, DType::Int64));
  }

  /// The value of each piece, or null for an integer that has not changed.
  SmallVector<Value> pack(const Crossing &crossing, const Object &value) const {
    Edge edge;
    crossing.pack(value, edge);
    for (int64_t i : integers)
      edge.tensors.push_back(edge.sizes[i] == symbols[i]
                                 ? Value()
                                 : Emitter::get().intConstant(edge.sizes[i]));
    return edge.tensors;
  }

  Shape symbols;
  SmallVector<Type> types;
  size_t tensorCount = 0;
  /// Positions in `symbols`.
  Axes integers;
};
} // namespace

Attributes::Attributes(ModuleOp module, Emitter &names)
    : boundary(Boundary::Kind::Call, names) {
  mlir::DominanceInfo dominance;
  module.walk([&](aten::AttributeOp attribute) {
    SmallVector<Operation *> assignments, reads;
    for (mlir::OpOperand &use : attribute->getUses()) {
      auto call = dyn_cast<aten::CallOp>(use.getOwner());
      bool assigns =
          call && call.getCallee() == opName && use.getOperandNumber() == 0;
      (assigns ? assignments : reads).push_back(use.getOwner());
    }
    mlir::LocationAttr &site = sites[attribute.getPath()];
    if (!assignments.empty())
      site = assignments.front()->getLoc();
    else if (!site)
      site = reads.empty() ? attribute.getLoc() : reads.front()->getLoc();
    for (Operation *read : reads)
      if (llvm::none_of(assignments, [&](Operation *assignment) {
            return dominance.properlyDominates(assignment, read);
          }))
        lasting.insert(attribute.getPath());
  });
}

Object Attributes::Call::open(StringRef path, const Object &imported) {
  Opened &own = opened[path.str()];
  own = {copyAll(imported), listParts(imported)};
  auto found = all.carried.find(path);
  if (found == all.carried.end())
    return imported;

  Emitter &emitter = Emitter::get();
  Layout layout(found->second.crossing);
  for (auto [i, type] : llvm::enumerate(layout.types))
    own.pieces.push_back(emitter.emit<prim::WeightOp>(
        type, fmt::format("{}#{}", path.str(), i)));
  for (auto [position, piece] : llvm::zip(
           layout.integers, llvm::drop_begin(own.pieces, layout.tensorCount)))
    prim::ToSizeOp::create(emitter, emitter.getLoc(), piece,
                           layout.symbols[position]);
  Arrival arrival{own.pieces};
  Object value = found->second.crossing.unpack(arrival);
  llvm::append_range(own.tensors, llvm::make_first_range(arrival.made));
  // Like an argument, each of these tensors may alias any tensor that existed
  // before the call.
  for (const TensorRef &tensor : own.tensors)
    tensor.pin(/*isArgument=*/true);
  return value;
}

bool Attributes::Call::widen(Evaluator &evaluator) {
  bool changed = false;
  for (const auto &[path, holder] : evaluator.getAttributes()) {
    evaluator.attempt(all.sites.at(path), opName, [&] {
      const Opened &own = opened.at(path.str());
      const Object &last = holder->elements[1];
      if (!all.carried.contains(path) &&
          std::ranges::equal(own.parts, listParts(last), &Object::isIdentical))
        return;
      hasChange = true;
      if (!all.lasting.contains(path))
        return;
      Crossing &crossing =
          all.carried.try_emplace(path.str(), Crossing(all.boundary))
              .first->second.crossing;
      while (int(crossing.widen(own.imported)) + int(crossing.widen(last)))
        changed = true;
    });
  }
  return changed;
}

/// Describes `value`, which a piece of state has before the first call, as
/// `prim::initialAttrName` does.
static Attribute describeInitial(Value value, Value piece, StringRef path) {
  mlir::Builder builder(value.getContext());
  if (auto weight = value.getDefiningOp<prim::WeightOp>())
    return weight.getNameAttr();
  Shape shape = prim::shapeOf(value);
  std::optional<Size> integer = prim::matchSize(value);
  std::optional<double> real = prim::matchFloat(value);
  if (shape.empty() && real)
    return builder.getF64FloatAttr(*real);
  if (shape.empty() && integer && integer->isConstant())
    return builder.getI64IntegerAttr(integer->getValue());
  // Any other initial value must be all zeros, with each dynamic size 0.
  bool isBlank = product(shape) == 0 || integer == 0 || real == 0;
  for (auto [size, declared] : llvm::zip(shape, prim::shapeOf(piece)))
    isBlank &= declared.isConstant() || size == 0;
  if (!isBlank)
    unsupported("the attribute '{}' is a list whose length changes, so it must "
                "start empty",
                path.str());
  return builder.getI64IntegerAttr(0);
}

void Attributes::Call::close(Evaluator &evaluator, StateLowering &state,
                             Writes &writes) {
  for (const auto &[path, holder] : evaluator.getAttributes()) {
    auto found = all.carried.find(path);
    if (found == all.carried.end())
      continue;
    evaluator.attempt(all.sites.at(path), opName, [&] {
      Carried &carried = found->second;
      const Opened &own = opened.at(path.str());
      Layout layout(carried.crossing);
      for (auto [piece, first, last] :
           llvm::zip(own.pieces, layout.pack(carried.crossing, own.imported),
                     layout.pack(carried.crossing, holder->elements[1]))) {
        mlir::StringAttr name =
            piece.template getDefiningOp<prim::WeightOp>().getNameAttr();
        Attribute initial = describeInitial(first, piece, path);
        state.declare(name, piece.getType(), initial);
        if (auto weight = dyn_cast<mlir::StringAttr>(initial))
          carried.initials.insert(weight);
        if (own.pieces.size() == 1 && own.imported.is<TensorRef>())
          carried.tensor = name;
        if (last && last != piece)
          writes.emplace_back(piece, last);
      }
      carried.isWritten |=
          llvm::any_of(own.tensors, std::mem_fn(&TensorRef::mayBeWritten));
      noteSharing(path, evaluator);
    });
  }
}

static bool maySharePart(const Object &lhs, const Object &rhs) {
  if (const auto *x = lhs.get<TensorRef>(), *y = rhs.get<TensorRef>(); x && y)
    return x->mayShareStorage(*y);
  const auto *x = lhs.get<ContainerRef>(), *y = rhs.get<ContainerRef>();
  return x && y && (*x)->kind != Container::Kind::Tuple && !(*x)->frozen &&
         (*x == *y || llvm::any_of((*x)->doubles, [&](const auto &other) {
           return other.lock() == *y;
         }));
}

void Attributes::Call::noteSharing(StringRef path, const Evaluator &evaluator) {
  Carried &carried = all.carried.find(path)->second;
  Objects own, others;
  for (const auto &[name, holder] : evaluator.getAttributes())
    if (all.lasting.contains(name))
      listParts(holder->elements[1], name == path ? own : others);
  for (const Object &part : own) {
    bool isShared = llvm::any_of(
        others, [&](const Object &other) { return maySharePart(part, other); });
    if (isShared && part.is<ContainerRef>())
      unsupported("the attribute '{}' changes, and may hold a list, dict or "
                  "object that is held elsewhere too; give it a copy",
                  path.str());
    others.push_back(part);
    const auto *held = part.get<TensorRef>();
    if (!held)
      continue;
    isShared |= held->mayOverlapItself();
    for (const auto &[name, other] : opened)
      if (llvm::any_of(other.tensors, [&](const TensorRef &earlier) {
            return held->mayShareStorage(earlier);
          }))
        carried.donors.insert(name);
    for (const auto &[root, tensor] : evaluator.getRoots()) {
      if (!maySharePart(part, tensor))
        continue;
      isShared = true;
      if (auto weight = root.getDefiningOp<prim::WeightOp>())
        carried.borrowed.insert(weight.getNameAttr());
    }
    carried.isShared |= isShared;
  }
}

LogicalResult Attributes::finish(ModuleOp module, StateLowering &state) const {
  if (carried.empty())
    return success();
  // Counts each weight's users: one for all of the functions together, and one
  // for each attribute that starts as that weight.
  DenseMap<Attribute, int> users;
  module.walk([&](prim::WeightOp op) { users[op.getNameAttr()] = 1; });
  for (const auto &[path, attribute] : carried)
    for (mlir::StringAttr weight : attribute.initials)
      ++users[weight];

  auto startsShared = [&](const Carried &attribute) {
    return llvm::any_of(attribute.initials, [&](auto weight) {
      return users[weight] > 1 || state.isWritten(weight);
    });
  };

  // A tensor stays shared as calls hand it from attribute to attribute.
  std::set<std::string> shared;
  for (size_t before = 1;
       std::exchange(before, shared.size()) != shared.size();)
    for (const auto &[path, attribute] : carried)
      if (attribute.isShared || startsShared(attribute) ||
          llvm::any_of(attribute.donors, [&](const std::string &donor) {
            return shared.contains(donor);
          }))
        shared.insert(path);

  bool isSound = true;
  for (const auto &[path, attribute] : carried) {
    if ((attribute.isWritten && shared.contains(path)) ||
        llvm::any_of(llvm::concat<const mlir::StringAttr>(attribute.initials,
                                                          attribute.borrowed),
                     [&](auto weight) { return state.isWritten(weight); })) {
      emitProblem(sites.at(path), Problem::Kind::Unsupported, opName,
                  fmt::format("the attribute '{}' may share memory with "
                              "another tensor, and one of the two is written "
                              "in place; give it a clone()",
                              path));
      isSound = false;
    }
    // The state takes its weight's name, so a state dict finds it under the
    // usual key.
    if (attribute.tensor && !attribute.initials.empty() &&
        !startsShared(attribute))
      state.takeInitialsName(attribute.tensor);
  }
  return success(isSound);
}
