//===- Arguments.cpp - The arguments of a function from a file ------------===//

#include "Arguments.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/JSON.h"

#include <ATen/ops/empty.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/ir.h>

using namespace braze;
using namespace braze::torchscript;
using llvm::StringRef;

static c10::IValue addInput(Request &request, Input input) {
  input.marker = at::empty({0});
  return request.inputs.emplace_back(std::move(input)).marker;
}

static bool isName(StringRef text) {
  return !text.empty() && !llvm::isDigit(text[0]) &&
         llvm::all_of(text,
                      [](char x) { return llvm::isAlnum(x) || x == '_'; });
}

/// Reads a type such as `batchx3xf32`.
static std::optional<Input> parseTensor(StringRef text) {
  llvm::SmallVector<StringRef> parts;
  text.split(parts, 'x');
  auto dtype = llvm::StringSwitch<std::optional<DType>>(parts.pop_back_val())
                   .Case("f16", DType::Float16)
                   .Case("bf16", DType::BFloat16)
                   .Case("f32", DType::Float32)
                   .Case("f64", DType::Float64)
                   .Case("c64", DType::Complex64)
                   .Case("c128", DType::Complex128)
                   .Cases({"i1", "bool"}, DType::Bool)
                   .Cases({"ui8", "u8"}, DType::UInt8)
                   .Case("i8", DType::Int8)
                   .Case("i16", DType::Int16)
                   .Case("i32", DType::Int32)
                   .Case("i64", DType::Int64)
                   .Default(std::nullopt);
  if (!dtype)
    return std::nullopt;
  Input input{.dtype = *dtype};
  for (StringRef part : parts) {
    if (uint32_t size = 0; !part.getAsInteger(10, size))
      input.shape.emplace_back(int64_t(size));
    else if (isName(part))
      input.shape.emplace_back(part.str());
    else
      return std::nullopt;
  }
  return input;
}

/// Returns Python's None unless `json` is of the given type.
static c10::IValue fromJson(const llvm::json::Value &json,
                            const c10::TypePtr &type) {
  if (auto list = type->cast<c10::ListType>(); list && json.getAsArray()) {
    c10::impl::GenericList elements(list->getElementType());
    for (const llvm::json::Value &element : *json.getAsArray()) {
      c10::IValue value = fromJson(element, list->getElementType());
      if (value.isNone())
        return {};
      elements.push_back(value);
    }
    return elements;
  }
  if (type->cast<c10::IntType>())
    return json.getAsInteger();
  if (type->cast<c10::FloatType>())
    return json.getAsNumber();
  if (type->cast<c10::BoolType>())
    return json.getAsBoolean();
  return {};
}

static c10::IValue parseArgument(Request &request, const std::string &name,
                                 c10::TypePtr type, StringRef text) {
  if (auto optional = type->cast<c10::OptionalType>()) {
    if (text == "None")
      return {};
    type = optional->getElementType();
  }
  if (type->cast<c10::StringType>())
    return text.str();
  if (std::optional<Input> input = parseTensor(text);
      input && type->cast<c10::TensorType>()) {
    input->name = name;
    return addInput(request, *input);
  }
  // In lower case, Python's literals are JSON's.
  auto json = llvm::expectedToOptional(llvm::json::parse(text.lower()));
  c10::IValue value = json ? fromJson(*json, type) : c10::IValue();
  TORCH_CHECK(!value.isNone(), "'", text.str(),
              "' does not suit the parameter '", name, "', of type ",
              type->annotation_str(),
              type->cast<c10::TensorType>()
                  ? "; give sizes and a dtype, such as batchx3xf32"
                  : "");
  return value;
}

/// Null unless the type gives the dtype and the rank.
static std::optional<Input> describeTensor(const c10::TensorType &type,
                                           const std::string &name) {
  std::optional<std::vector<c10::ShapeSymbol>> sizes =
      type.symbolic_sizes().sizes();
  std::optional<c10::ScalarType> scalar = type.scalarType();
  if (!scalar || !sizes)
    return std::nullopt;
  std::optional<DType> dtype = dtypeFromCode(int64_t(*scalar));
  TORCH_CHECK(dtype, "the input '", name, "' has the dtype ",
              c10::toString(*scalar), ", which Braze lacks");
  Input input{name, *dtype};
  for (auto [axis, size] : llvm::enumerate(*sizes))
    input.shape.push_back(size.is_static() ? Dimension(size.static_size())
                                           : name + "_" + std::to_string(axis));
  return input;
}

/// An argument of which only the type is known.
static c10::IValue makeArgument(Request &request, const std::string &name,
                                const c10::TypePtr &type) {
  if (type->cast<c10::NoneType>())
    return {};
  if (auto tuple = type->cast<c10::TupleType>()) {
    std::vector<c10::IValue> elements;
    for (auto [i, element] : llvm::enumerate(tuple->elements()))
      elements.push_back(
          makeArgument(request, name + "_" + std::to_string(i), element));
    return c10::ivalue::Tuple::create(std::move(elements));
  }
  auto tensor = type->cast<c10::TensorType>();
  std::optional<Input> input =
      tensor ? describeTensor(*tensor, name) : std::nullopt;
  return addInput(request,
                  input.value_or(Input{.name = name, .isUntyped = true}));
}

static std::optional<DType> getNumberType(const c10::Type &type) {
  switch (type.kind()) {
  case c10::TypeKind::IntType:
    return DType::Int64;
  case c10::TypeKind::FloatType:
    return DType::Float64;
  case c10::TypeKind::BoolType:
    return DType::Bool;
  default:
    return std::nullopt;
  }
}

void torchscript::addArguments(Request &request,
                               llvm::ArrayRef<std::string> given,
                               llvm::ArrayRef<c10::IValue> examples) {
  const auto &parameters = request.function->getSchema().arguments();
  c10::ArrayRef<torch::jit::Value *> values =
      torch::jit::toGraphFunction(*request.function).graph()->inputs();
  size_t first = request.arguments.size();
  TORCH_CHECK(given.size() <= parameters.size() - first, request.name,
              " takes ", parameters.size() - first, " arguments, got ",
              given.size());
  llvm::StringSet<> names;
  for (size_t i = first; i < parameters.size(); ++i) {
    // A graph may have both %x.1 and %x.2, and sizes are named after inputs.
    std::string name = parameters[i].name();
    for (size_t n = i - first; !isName(name) || !names.insert(name).second; ++n)
      name = "input" + std::to_string(n);
    // The type comes from the graph, since the schema has no sizes.
    c10::TypePtr type = values[i]->type();
    std::optional<DType> number = getNumberType(*type);
    c10::IValue argument;
    if (i - first < given.size())
      argument = parseArgument(request, name, type, given[i - first]);
    else if (i - first < examples.size() && examples[i - first].isTensor())
      argument =
          makeArgument(request, name,
                       c10::TensorType::create(examples[i - first].toTensor()));
    else if (const auto &preset = parameters[i].default_value())
      argument = *preset;
    else if (number)
      argument = addInput(request, {name, *number, {}, {}, i});
    else
      argument = makeArgument(request, name, type);
    request.arguments.push_back(argument);
  }
}
