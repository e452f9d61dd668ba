//===- RuleSet.cpp - Overload resolution, and the derived forms -----------===//

#include "Builder/RuleSet.h"

#include "Builder/Complex.h"
#include "Builder/Destinations.h"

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

/// The operands without any trailing `out` tensors.
static std::span<const Object> dropOuts(std::string_view callee,
                                        std::span<const Object> operands,
                                        std::span<const int64_t> writes) {
  bool endsInOuts =
      !writes.empty() && !baseName(callee).ends_with('_') &&
      writes[0] == std::ssize(operands) - std::ssize(writes) &&
      (writes[0] != 0 || operands[0].is<TensorRef>() || isComplex(operands[0]));
  return endsInOuts ? operands.first(writes[0]) : operands;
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

void RuleSet::check(std::string_view callee, std::span<const Object> operands,
                    std::span<const int64_t> writes) const {
  std::string name = functionalName(callee, writes);
  if (name.empty())
    name = baseName(callee);
  for (int64_t written : writes)
    requireNoOverlap(name, operands, written);

  std::span<const Object> ins = dropOuts(callee, operands, writes);
  for (auto [next, end] = preconditions.equal_range(name); next != end; ++next)
    if (next->second.accepts(ins))
      next->second.apply(ins);
}

const Rule &RuleSet::find(std::string_view callee,
                          std::span<const Object> operands) const {
  for (std::string_view name : {callee, baseName(callee)})
    if (auto found = rules.find(name); found != rules.end())
      for (const Rule &rule : found->second)
        if (rule.accepts(operands))
          return rule;
  std::string listed;
  for (const Object &operand : operands)
    listed += (listed.empty() ? "" : ", ") + operand.str();
  unsupported("no rule takes the operands ({})", listed);
}

static Object run(const Rule &rule, std::span<const Object> operands) {
  std::vector<TensorRef> tensors;
  for (const Object &operand : operands) {
    operand.forEachLeaf([&](const Object &leaf) {
      if (const auto *tensor = leaf.get<TensorRef>())
        tensors.push_back(*tensor);
    });
  }
  Object result = rule.apply(operands);
  if (rule.isPointwise && tensors.empty()) {
    if (result.is<ContainerRef>())
      unsupported("it computes with complex numbers that are not in tensors");
    return Scalar(result.toTensor());
  }
  result.forEachLeaf([&](const Object &leaf) {
    if (const auto *tensor = leaf.get<TensorRef>())
      tensor->inheritStrides(tensors, rule.isPointwise);
  });
  placeComplex(result);
  return result;
}

Object RuleSet::call(std::string_view callee, std::span<const Object> operands,
                     std::span<const int64_t> writes) const {
  if (!has(callee)) {
    storeInPlace(operands[0],
                 run(find(functionalName(callee, writes), operands), operands));
    return operands[0];
  }
  // A rule writes its operands itself, except for trailing `out` tensors, which
  // are stored here.
  std::span<const Object> ins = dropOuts(callee, operands, writes),
                          outs = operands.subspan(ins.size());
  const Rule &rule = find(callee, ins);
  Object result = run(rule, ins);
  if (outs.empty())
    return result;
  if (outs.size() == 1) {
    storeInOut(baseName(callee), rule.isPointwise, outs[0], result);
    return outs[0];
  }
  const std::vector<Object> *results = result.getSequence();
  if (!results || results->size() != outs.size())
    unsupported("its `out` tensors do not match its results");
  for (size_t i = 0; i < outs.size(); ++i)
    storeInOut(baseName(callee), rule.isPointwise, outs[i], (*results)[i]);
  return Object::tuple({outs.begin(), outs.end()});
}
