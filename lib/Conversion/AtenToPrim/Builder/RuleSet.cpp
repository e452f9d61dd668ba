//===- RuleSet.cpp - Overload resolution, and the derived forms -----------===//

#include "Builder/RuleSet.h"

#include <algorithm>

using namespace braze;
using namespace braze::rules;

static std::string_view baseName(std::string_view callee) {
  return callee.substr(0, callee.find('.'));
}

/// `add` for `add_`, and `__and__` for `__iand__`; empty for any other name.
static std::string functionalName(std::string_view callee,
                                  std::span<const int64_t> writes) {
  std::string_view name = baseName(callee);
  if (writes.size() != 1 || writes[0] != 0 || !name.ends_with('_'))
    return {};
  if (name.starts_with("__i"))
    return "__" + std::string(name.substr(3));
  return std::string(name.substr(0, name.size() - 1));
}

static bool mayEqual(const Shape &wanted, const Shape &given) {
  return wanted == given ||
         (product(given) != 0 &&
          std::ranges::equal(wanted, given, std::not_fn(isKnownDifferent)));
}

static void store(const Object &target, const Object &result, bool mayResize) {
  const auto *destination = target.get<TensorRef>();
  if (!destination)
    unsupported("it writes to {}", target.str());
  TensorRef source = Parameter<TensorRef>::from(result);
  if (!mayResize && source.sharesStorage(*destination)) {
    destination->become(source);
    return;
  }
  expect(canCast(source.dtype(), destination->dtype()),
         "a result of type {} cannot be stored as {}",
         getInfo(source.dtype()).name, getInfo(destination->dtype()).name);
  if (mayResize && !mayEqual(source.shape(), destination->shape())) {
    if (product(destination->shape()) != 0)
      unsupported("it resizes its `out` tensor");
    destination->become(TensorRef(source.read().to(destination->dtype()),
                                  contiguousStrides(source.shape())));
    return;
  }
  destination->write(matchShape(source.read(), destination->shape()));
}

void RuleSet::alias(const std::string &name, const std::string &target) {
  rules[name] = join(rules[name], rules.at(target));
}

void RuleSet::promoteAll(Promote promote,
                         const std::vector<Tensor *> &tensors) {
  if (promote == Promote::None)
    return;
  Tensors values;
  for (Tensor *x : tensors)
    values.push_back(*x);
  if (promote == Promote::IntToFloat)
    values.emplace_back(1.0);
  DType dtype = resultType(values);
  for (Tensor *x : tensors)
    *x = x->to(dtype);
}

std::vector<std::string> RuleSet::list() const {
  std::vector<std::string> names;
  names.reserve(rules.size());
  for (const auto &[name, overloads] : rules)
    names.push_back(name);
  return names;
}

bool RuleSet::has(std::string_view callee) const {
  return rules.contains(callee) || rules.contains(baseName(callee));
}

bool RuleSet::knows(std::string_view callee,
                    std::span<const int64_t> writes) const {
  return has(callee) || has(functionalName(callee, writes));
}

Object RuleSet::callFunctional(std::string_view callee,
                               std::span<const Object> operands) const {
  std::vector<TensorRef> tensors;
  std::string listed;
  for (const Object &operand : operands) {
    operand.forEachLeaf([&](const Object &leaf) {
      if (const auto *tensor = leaf.get<TensorRef>())
        tensors.push_back(*tensor);
    });
  }

  for (std::string_view name : {callee, baseName(callee)}) {
    auto found = rules.find(name);
    if (found == rules.end())
      continue;
    for (const Rule &rule : found->second) {
      if (!rule.accepts(operands))
        continue;
      Object result = rule.apply(operands);
      if (rule.isPointwise && tensors.empty())
        return Scalar(result.toTensor());
      result.forEachLeaf([&](const Object &leaf) {
        if (const auto *tensor = leaf.get<TensorRef>())
          tensor->inheritStrides(tensors, rule.isPointwise);
      });
      return result;
    }
  }
  for (const Object &operand : operands)
    listed += (listed.empty() ? "" : ", ") + operand.str();
  unsupported("no rule takes the operands ({})", listed);
}

Object RuleSet::call(std::string_view callee, std::span<const Object> operands,
                     std::span<const int64_t> writes) const {
  if (!has(callee)) {
    store(operands[0], callFunctional(functionalName(callee, writes), operands),
          /*mayResize=*/false);
    return operands[0];
  }
  // A rule writes its operands itself, but for a trailing `out`.
  if (writes.empty() || (writes[0] == 0 && !operands[0].is<TensorRef>()) ||
      baseName(callee).ends_with('_'))
    return callFunctional(callee, operands);

  std::span<const Object> outs = operands.last(writes.size());
  std::span<const Object> ins = operands.first(operands.size() - outs.size());
  if (writes[0] != std::ssize(ins))
    return callFunctional(callee, operands);
  Object result = callFunctional(callee, ins);
  if (outs.size() == 1) {
    store(outs[0], result, /*mayResize=*/true);
    return outs[0];
  }
  const std::vector<Object> *results = result.getSequence();
  if (!results || results->size() != outs.size())
    unsupported("its `out` tensors do not match its results");
  for (size_t i = 0; i < outs.size(); ++i)
    store(outs[i], (*results)[i], /*mayResize=*/true);
  return Object::tuple({outs.begin(), outs.end()});
}
