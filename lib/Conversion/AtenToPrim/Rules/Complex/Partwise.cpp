//===- Partwise.cpp - Operators that treat both parts alike ---------------===//
//
// A view, a copy or a sum of a complex tensor is the real operator's rule,
// applied to each part.
//
//===----------------------------------------------------------------------===//

#include "Rules/Complex/ComplexRules.h"

#include <numbers>

using namespace braze;
using namespace braze::rules;

using Objects = std::vector<Object>;

namespace {
struct Partwise {
  /// The operands that hold elements of the result, or lend it their type.
  Axes data{0};
  /// The position of the dtype operand, counted from the end if negative.
  std::optional<int64_t> dtypeAt;
  /// Whether the imaginary part is zero.
  bool isReal = false;
  double scale = 1;
};
using Table = std::map<std::string_view, Partwise>;
} // namespace

static const Table &getTable() {
  static const Table table = [] {
    Table all;
    auto add = [&](std::initializer_list<std::string_view> names,
                   const Partwise &how) {
      for (std::string_view name : names)
        all[name] = how;
    };
    add({"_unsafe_index",
         "braze::copy",
         "braze::store",
         "cat",
         "clone",
         "concat",
         "concatenate",
         "embedding",
         "flip",
         "gather",
         "index",
         "index_select",
         "lift_fresh_copy",
         "masked_select",
         "reflection_pad1d",
         "reflection_pad2d",
         "reflection_pad3d",
         "repeat",
         "repeat_interleave",
         "replication_pad1d",
         "replication_pad2d",
         "replication_pad3d",
         "roll",
         "stack",
         "take",
         "tril",
         "triu",
         "zero"},
        {});
    add({"diagonal_scatter", "fill", "select_scatter", "slice_scatter"},
        {{0, 1}});
    add({"_index_put_impl", "_unsafe_index_put", "constant_pad_nd", "index_put",
         "masked_fill", "masked_scatter", "put"},
        {{0, 2}});
    add({"index_add", "index_copy", "index_fill", "pad", "scatter",
         "scatter_add"},
        {{0, 3}});
    add({"where"}, {{1, 2}});
    add({"cumsum", "mean", "sum"}, {{0}, -1});
    add({"_to_copy", "empty_like", "rand_like", "tensor", "to.dtype",
         "to.dtype_layout", "zeros_like"},
        {{0}, 1});
    add({"new_empty", "new_zeros", "to.device"}, {{0}, 2});
    add({"_efficientzerotensor", "empty", "rand", "zeros"}, {{}, 1});
    add({"empty_permuted", "empty_strided"}, {{}, 2});
    add({"scalar_tensor"}, {{0}, 1});
    add({"full"}, {{1}, 2});
    add({"full_like"}, {{0, 1}, 2});
    add({"new_full"}, {{0, 2}, 3});
    add({"ones"}, {{}, 1, true});
    add({"ones_like"}, {{0}, 1, true});
    add({"new_ones"}, {{0}, 2, true});
    add({"eye"}, {{}, -4, true});
    add({"randn"}, {{}, 1, false, std::numbers::sqrt2 / 2});
    add({"randn_like"}, {{0}, 1, false, std::numbers::sqrt2 / 2});
    return all;
  }();
  return table;
}

/// The position of the operand that names a dtype, if there is such an operand.
static std::optional<size_t> findDType(const Partwise &how,
                                       std::span<const Object> operands) {
  if (!how.dtypeAt)
    return std::nullopt;
  size_t at = *how.dtypeAt + (*how.dtypeAt < 0 ? operands.size() : 0);
  const Size *code = at < operands.size() ? operands[at].get<Size>() : nullptr;
  return code && code->isConstant() && dtypeFromCode(code->getValue())
             ? std::optional(at)
             : std::nullopt;
}

static DType getDType(const Object &code) {
  return dtypeFromCode(code.get<Size>()->getValue()).value_or(DType::Bool);
}

bool rules::involvesComplex(std::string_view callee,
                            std::span<const Object> operands) {
  if (std::ranges::any_of(operands,
                          [](const Object &x) { return isComplex(x); }))
    return true;
  std::string_view name = callee.substr(0, callee.find('.'));
  auto found = getTable().find(getTable().contains(callee) ? callee : name);
  if (found == getTable().end() || operands.empty())
    return false;
  if (std::optional<size_t> at = findDType(found->second, operands);
      at && isComplex(getDType(operands[*at])))
    return true;
  const auto *list = operands[0].get<ContainerRef>();
  return list && name != "index" &&
         std::ranges::any_of((*list)->elements,
                             [](const Object &x) { return isComplex(x); });
}

/// The real or the imaginary part of a value, or of each element of a list.
static Object split(const Object &object, bool isImaginary) {
  if (isComplex(object))
    return getPart(object, isImaginary);
  if (const Objects *elements = object.getSequence()) {
    Objects parts;
    for (const Object &element : *elements)
      parts.push_back(split(element, isImaginary));
    return Object::list(parts);
  }
  if (!isImaginary || !Parameter<Tensor>::accepts(object))
    return object;
  Tensor zeros = Complex(object.toTensor()).imag;
  return object.isNumber() ? Object(Scalar(zeros)) : zeros;
}

static Object applyByParts(std::string_view name, const Partwise &how,
                           Objects operands) {
  std::optional<size_t> at = findDType(how, operands);
  DType wanted = at ? getDType(operands[*at]) : DType::Complex64;
  if (at)
    operands[*at] = int64_t(getPartType(wanted));
  // PyTorch drops a tensor's imaginary parts, but refuses to drop a number's.
  auto isComplexNumber = [&](int64_t position) {
    return position < std::ssize(operands) && isComplex(operands[position]) &&
           getPart(operands[position], /*isImaginary=*/true).isNumber();
  };
  bool narrowsNumber = !isComplex(wanted) && wanted != DType::Bool &&
                       std::ranges::any_of(how.data, isComplexNumber);
  if (narrowsNumber || (!at && how.data.size() > 1 && how.data[0] == 0 &&
                        operands[0].is<TensorRef>()))
    unsupported("it puts complex values into a real tensor");
  if (name == "scatter" && operands.back().str() == "multiply")
    unsupported("it multiplies complex elements");
  auto apply = [&](bool isImaginary) {
    Objects own = operands;
    for (int64_t position : how.data)
      if (position < std::ssize(own))
        own[position] = split(own[position], isImaginary);
    return Parameter<TensorRef>::from(callRule(name, own));
  };
  TensorRef real = apply(false);
  if (wanted == DType::Bool)
    return real.read() | apply(true).read();
  if (!isComplex(wanted))
    return real.read();
  if (Parameter<ComplexRef>::accepts(operands[0]) &&
      real.isSame(Parameter<ComplexRef>::from(operands[0]).real))
    return operands[0];
  Complex value(real.read());
  if (!how.isReal)
    value.imag = apply(true).read();
  if (how.scale != 1)
    value = value * how.scale;
  // A real rule may return its operand unconverted. The complex result is a
  // copy even then, and does not take that operand's strides.
  bool isFresh = !operands[0].is<TensorRef>() ||
                 !real.sharesStorage(*operands[0].get<TensorRef>());
  return ComplexRef::make(value, isFresh ? real.peekStrides() : std::nullopt);
}

/// Copies `value`, and notes that PyTorch may give a view of `source` instead.
static ComplexRef copyLoosely(const ComplexRef &source, const Complex &value,
                              const std::optional<Shape> &strides) {
  TensorRef pairs = ComplexRef::make(value, strides).getPairs();
  pairs.mayAlias(source.real);
  if (!source.real.sharesStorage(source.imag))
    pairs.mayAlias(source.imag);
  return ComplexRef::fromPairs(pairs);
}

static Object joinViews(const ComplexRef &source, const Object &real,
                        const Object &imag) {
  if (real.getPacked())
    unsupported("it cuts a complex tensor into a number of parts that varies");
  if (const Objects *reals = real.getSequence()) {
    Objects views;
    for (size_t i = 0; i < reals->size(); ++i)
      views.push_back(joinViews(source, (*reals)[i], (*imag.getSequence())[i]));
    return Object::list(views);
  }
  ComplexRef view{Parameter<TensorRef>::from(real),
                  Parameter<TensorRef>::from(imag)};
  return view.real.sharesStorage(source.real)
             ? view
             : copyLoosely(source, view.read(), view.real.peekStrides());
}

static void addViews(RuleSet &rules) {
  for (std::string name : {"_reshape_alias",
                           "_unsafe_view",
                           "alias",
                           "broadcast_to",
                           "chunk",
                           "contiguous",
                           "detach",
                           "diagonal",
                           "expand",
                           "expand_as",
                           "flatten",
                           "mT",
                           "narrow",
                           "numpy_T",
                           "permute",
                           "prim::data",
                           "ravel",
                           "reshape",
                           "reshape_as",
                           "select",
                           "slice",
                           "split",
                           "split_with_sizes",
                           "squeeze",
                           "swapaxes",
                           "t",
                           "transpose",
                           "unbind",
                           "unflatten",
                           "unfold",
                           "unsqueeze",
                           "view",
                           "view_as"})
    rules.add(name, [=](const ComplexRef &x, const Rest &rest) {
      auto apply = [&](const TensorRef &part) {
        Objects operands{part};
        for (const Object &operand : rest.operands)
          operands.push_back(split(operand, false));
        return callRule(name, operands);
      };
      Object real = apply(x.real);
      return joinViews(x, real, apply(x.imag));
    });
  rules.add("real", [](const ComplexRef &x) { return x.real.alias(); });
  rules.add("imag", [](const ComplexRef &x) { return x.imag.alias(); });
  rules.add("view_as_real", [](const ComplexRef &x) { return x.getPairs(); });
  // PyTorch conjugates lazily, in a view.
  for (const char *name : {"conj", "_conj"})
    rules.add(name, [](const ComplexRef &x) {
      return copyLoosely(x, conjugate(x.read()), x.peekStrides());
    });
  rules.add("resolve_conj", [](const ComplexRef &x) {
    return copyLoosely(x, x.read(), x.peekStrides());
  });
  for (const char *name : {"cpu", "lift_fresh", "resolve_neg"})
    rules.add(name, [](const Object &x) { return x; });
}

static void addMetadata(RuleSet &rules) {
  for (std::string name :
       {"numel", "prim::device", "prim::is_cpu", "prim::is_cuda",
        "prim::is_sparse", "prim::layout", "prim::requires_grad", "sym_numel"})
    rules.add(name,
              [=](const ComplexRef &x) { return callRule(name, {x.real}); });
  rules.add("is_complex", [](const ComplexRef &) { return true; });
  rules.add("is_floating_point", [](const ComplexRef &) { return false; });
  rules.add("prim::dtype",
            [](const ComplexRef &x) { return int64_t(x.dtype()); });
  rules.add("element_size",
            [](const ComplexRef &x) { return getInfo(x.dtype()).bytes; });
  rules.add("is_contiguous", [](const ComplexRef &x, const Rest &format) {
    return callRule("is_contiguous",
                    join({Object(x.getPairs())}, format.operands));
  });
  rules.add("braze::may_alias", [](const Object &result,
                                   const Object &operand) {
    callRule("braze::may_alias", {split(result, false), split(operand, false)});
    return result;
  });
}

void rules::addPartwiseRules(RuleSet &rules) {
  addViews(rules);
  addMetadata(rules);
  for (const auto &[name, how] : getTable())
    rules.add(std::string(name), [&](const Rest &all) {
      return applyByParts(name, how, all.operands);
    });
  auto convert = [](const Object &x, DType dtype, const Objects &rest) {
    return applyByParts("to.dtype", getTable().at("to.dtype"),
                        join({x, int64_t(dtype)}, rest));
  };
  auto dtypeOf = [](const Object &x) {
    return Parameter<ComplexRef>::accepts(x)
               ? Parameter<ComplexRef>::from(x).dtype()
               : Parameter<TensorRef>::from(x).dtype();
  };
  rules.add("type_as", [=](const Object &x, const Object &like) {
    return convert(x, dtypeOf(like), {false, false});
  });
  rules.add("to.other",
            [=](const Object &x, const Object &like, const Rest &rest) {
              return convert(x, dtypeOf(like), rest.operands);
            });
  rules.add("copy", [=](const Object &x, const Object &source, Ignored) {
    Shape shape = Parameter<TensorRef>::from(split(x, false)).shape();
    Complex value =
        Parameter<Complex>::from(convert(source, dtypeOf(x), {false, true}))
            .map([&](Tensor part) { return broadcastTo(part, shape); });
    return isComplex(x) ? Object(value) : value.real;
  });
}
