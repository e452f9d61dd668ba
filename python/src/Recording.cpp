//===- Recording.cpp - What the recorder needs of the compiler ------------===//

#include "Recording.h"

#include "braze/Conversion/CallEvaluator.h"
#include "braze/Support/SizeConditions.h"

#include <pybind11/stl.h>

#include <set>

using namespace braze;
namespace py = pybind11;
using Operand = CallEvaluator::Operand;
using Outcome = CallEvaluator::Outcome;
using Result = CallEvaluator::Result;

namespace {
/// A size that keeps its table alive, since Python may hold it for longer than
/// the evaluator that made it.
class KeptSize {
public:
  KeptSize(Size size)
      : table(size.isConstant() ? nullptr
                                : size.getTable()->shared_from_this()),
        size(size) {}

  Size get() const { return size; }

private:
  std::shared_ptr<SizeTable> table;
  Size size;
};
using KeptShape = std::vector<KeptSize>;
} // namespace

static Shape adopt(SizeTable &table, const KeptShape &sizes) {
  Shape shape;
  for (const KeptSize &size : sizes)
    shape.push_back(table.adopt(size.get()));
  return shape;
}

/// Moves `sizes` into one `SizeTable`, that of the first size that has a table.
static Shape unite(const KeptShape &sizes) {
  SizeTable *table = nullptr;
  Shape shape;
  for (const KeptSize &kept : sizes) {
    table = table ? table : kept.get().getTable();
    shape.push_back(table ? table->adopt(kept.get()) : kept.get());
  }
  return shape;
}

static KeptShape keep(const Shape &shape) {
  return {shape.begin(), shape.end()};
}

static auto bindOperator(Size (*apply)(Size, Size)) {
  return [apply](const KeptSize &lhs, const KeptSize &rhs) {
    Shape operands = unite({lhs, rhs});
    return KeptSize(apply(operands[0], operands[1]));
  };
}

static DType parseDType(const std::string &name) {
  std::optional<DType> dtype = dtypeFromName(name);
  if (!dtype)
    throw py::value_error("Braze has no dtype " + name);
  return *dtype;
}

static std::vector<Operand> toOperands(SizeTable &table,
                                       const py::list &values) {
  std::vector<Operand> operands;
  for (py::handle value : values) {
    auto &operand = operands.emplace_back().value;
    if (py::isinstance<CallEvaluator::Handle>(value))
      operand = value.cast<CallEvaluator::Handle>();
    else if (py::isinstance<py::bool_>(value))
      operand = value.cast<bool>();
    else if (py::isinstance<py::float_>(value))
      operand = value.cast<double>();
    else if (py::isinstance<py::str>(value))
      operand = value.cast<std::string>();
    else if (py::isinstance<py::list>(value))
      operand = toOperands(table, value.cast<py::list>());
    else if (!value.is_none())
      operand = table.adopt(value.cast<KeptSize>().get());
  }
  return operands;
}

static std::set<std::string> listSymbols(const KeptSize &size) {
  std::set<std::string> names;
  size.get().forEachUnknown(
      [&](const Size::Atom *atom) { names.insert(atom->name); });
  return names;
}

/// The text of a size in MLIR. `aliases` gains the definition of each alias in
/// it, after those that the definition uses.
static std::string toMlir(const KeptSize &size, const py::dict &aliases) {
  std::string text;
  auto write = [&](std::string_view part) { text += part; };
  std::function<void(const Size::Atom *)> writeNamed =
      [&](const Size::Atom *atom) {
        std::string alias = "#" + atom->name;
        if (!aliases.contains(alias)) {
          std::string outer = std::exchange(text, {});
          atom->printOperation(write, writeNamed);
          aliases[py::str(alias)] =
              "#prim.part<" + std::exchange(text, outer) + ">";
        }
        text += alias;
      };
  size.get().print(write, writeNamed);
  return text;
}

static void bindSizes(py::module_ &module) {
  using Kept = const KeptSize &;
  py::class_<KeptSize>(module, "Size")
      .def(py::init<int64_t>())
      .def_static("symbol",
                  [](const std::string &name) {
                    return KeptSize(
                        std::make_shared<SizeTable>()->getSymbol(name));
                  })
      .def_property_readonly("constant",
                             [](Kept x) { return x.get().getConstant(); })
      .def_property_readonly("symbols", listSymbols)
      .def("__str__", [](Kept x) { return x.get().str(); })
      .def("to_mlir", toMlir)
      .def(
          "__eq__",
          [](Kept x, Kept y) {
            return x.get().getTable() == y.get().getTable()
                       ? x.get() == y.get()
                       : x.get().str() == y.get().str();
          },
          py::is_operator())
      .def("__hash__",
           [](Kept x) { return std::hash<std::string>()(x.get().str()); })
      .def("__neg__", [](Kept x) { return KeptSize(-x.get()); })
      .def("__add__", bindOperator([](Size x, Size y) { return x + y; }))
      .def("__sub__", bindOperator([](Size x, Size y) { return x - y; }))
      .def("__mul__", bindOperator([](Size x, Size y) { return x * y; }))
      .def("__floordiv__", bindOperator(floorDiv))
      .def("__mod__", bindOperator(mod))
      .def("min", bindOperator(min))
      .def("max", bindOperator(max))
      .def("is_known_non_negative",
           [](Kept x) { return x.get().isKnownNonNegative(); })
      .def("evaluate", [](Kept x, const Bindings &values) {
        return evaluate(x.get(), values);
      });
  py::implicitly_convertible<py::int_, KeptSize>();
  module.def("describe_condition",
             [](Kept x) { return describeCondition(x.get()); });
  module.def("find_solution",
             [](const KeptShape &conditions, const Bindings &start) {
               return findSolution(unite(conditions), start);
             });
  module.def("is_implied", [](Kept condition, KeptShape facts) {
    facts.push_back(condition);
    Shape sizes = unite(facts);
    return isImplied(sizes.back(), {sizes.begin(), sizes.end() - 1});
  });
}

static void bindRecords(py::module_ &module) {
  py::class_<CallEvaluator::Handle>(module, "Handle").doc() =
      "The evaluator's name for a value.";
  py::enum_<Result::Kind>(module, "ResultKind")
      .value("none", Result::Kind::None)
      .value("tensor", Result::Kind::Tensor)
      .value("parts", Result::Kind::Parts)
      .value("integer", Result::Kind::Integer)
      .value("real", Result::Kind::Real)
      .value("boolean", Result::Kind::Boolean)
      .value("sequence", Result::Kind::Sequence)
      .value("other", Result::Kind::Other);
  // Members are returned by copy, so that a Python reference to one neither
  // keeps its owner alive nor dangles.
  auto copyOf = []<typename Owner, typename T>(T Owner::*member) {
    return [member](const Owner &owner) { return owner.*member; };
  };
  py::class_<Result>(module, "Result")
      .def_property_readonly("kind", copyOf(&Result::kind))
      .def_property_readonly("handle", copyOf(&Result::handle))
      .def_property_readonly(
          "size",
          [](const Result &x) { return std::optional<KeptSize>(x.size); })
      .def_readonly("real", &Result::real)
      .def_property_readonly(
          "dtype", [](const Result &x) { return getInfo(x.dtype).name; })
      .def_property_readonly("shape",
                             [](const Result &x) { return keep(x.shape); })
      .def_property_readonly("strides",
                             [](const Result &x) {
                               return x.strides
                                          ? std::optional(keep(*x.strides))
                                          : std::nullopt;
                             })
      .def_readonly("identity", &Result::identity)
      .def_readonly("storage", &Result::storage)
      .def_property_readonly("elements", copyOf(&Result::elements));
  py::enum_<Outcome::Kind>(module, "OutcomeKind")
      .value("done", Outcome::Kind::Done)
      .value("unsupported", Outcome::Kind::Unsupported)
      .value("invalid", Outcome::Kind::Invalid)
      .value("assumption", Outcome::Kind::Assumption);
  py::class_<Outcome>(module, "Outcome")
      .def_property_readonly("kind", copyOf(&Outcome::kind))
      .def_readonly("reason", &Outcome::reason)
      .def_property_readonly("results", copyOf(&Outcome::results))
      .def_readonly("draws_random_numbers", &Outcome::drawsRandomNumbers)
      .def_readonly("falls_back", &Outcome::fallsBack)
      .def_readonly("written", &Outcome::written)
      .def_property_readonly("sizes",
                             [](const Outcome &x) { return keep(x.sizes); });
}

void python::bindRecording(py::module_ &module) {
  bindSizes(module);
  bindRecords(module);
  using Role = CallEvaluator::Role;
  py::enum_<Role>(module, "Role")
      .value("argument", Role::Argument)
      .value("weight", Role::Weight)
      .value("strided_weight", Role::StridedWeight)
      .value("operand", Role::Operand);
  py::class_<CallEvaluator>(module, "CallEvaluator")
      .def(py::init([](const Resolver &resolver, const std::string &dtype) {
        return std::make_unique<CallEvaluator>(resolver, parseDType(dtype));
      }))
      .def("parse_size",
           [](CallEvaluator &self, const std::string &text) {
             return KeptSize(self.parseSize(text));
           })
      .def("add_tensor",
           [](CallEvaluator &self, const KeptShape &shape,
              const std::string &dtype, Role role) {
             return self.addTensor(adopt(self.getSizeTable(), shape),
                                   parseDType(dtype), role);
           })
      .def("call",
           [](CallEvaluator &self, const std::string &callee,
              const py::list &operands, const std::vector<int64_t> &writes,
              unsigned resultCount) {
             return self.call(callee, toOperands(self.getSizeTable(), operands),
                              writes, resultCount);
           })
      .def("accept", [](CallEvaluator &self, const KeptShape &sizes) {
        self.accept(adopt(self.getSizeTable(), sizes));
      });
}
