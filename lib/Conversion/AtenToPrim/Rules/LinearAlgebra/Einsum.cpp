//===- Einsum.cpp - Products in Einstein's notation -----------------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <algorithm>
#include <cctype>
#include <utility>

using namespace braze;
using namespace braze::rules;

namespace {
/// A tensor with a label for each axis. Letters are their own labels, and the
/// axes under an ellipsis count back from -1.
struct Labelled {
  bool has(int64_t label) const { return std::ranges::count(labels, label); }
  Axes find(const Axes &wanted) const {
    Axes axes;
    for (int64_t label : wanted)
      axes.push_back(std::ranges::find(labels, label) - labels.begin());
    return axes;
  }
  Shape sizesOf(const Axes &wanted) const {
    return pick(tensor.shape(), find(wanted));
  }
  Tensor arrange(const Axes &order) const {
    return permute(tensor, find(order));
  }

  Tensor tensor;
  Axes labels;
};
using Sizes = std::map<int64_t, Size>;
} // namespace

/// An ellipsis stands for `hidden` axes.
static Axes parseLabels(std::string_view text, int64_t hidden) {
  Axes labels;
  while (!text.empty()) {
    if (text.starts_with("...")) {
      labels = join(labels, axisRange(-std::exchange(hidden, 0), 0));
      text.remove_prefix(3);
      continue;
    }
    expect(std::isalpha(uint8_t(text[0])), "'{}' is no subscript", text[0]);
    labels.push_back(text[0]);
    text.remove_prefix(1);
  }
  return labels;
}

/// Takes diagonals where a label repeats, and drops the axes that broadcast.
static Labelled simplify(const Labelled &x, const Sizes &sizes) {
  Labelled result{x.tensor};
  Shape shape;
  for (int64_t axis = 0; axis < x.tensor.rank(); ++axis) {
    int64_t label = x.labels[axis];
    if (x.tensor.size(axis) == 1 && sizes.at(label) != 1)
      continue;
    result.tensor = matchSize(result.tensor, axis, sizes.at(label));
    if (!result.has(label)) {
      result.labels.push_back(label);
      shape.push_back(sizes.at(label));
    }
  }
  if (product(shape) == result.tensor.numel() &&
      nonUnitAxes(shape).size() == nonUnitAxes(result.tensor.shape()).size())
    return {reshape(result.tensor, shape), result.labels};
  Tensors indices;
  for (int64_t axis = 0; axis < x.tensor.rank(); ++axis) {
    Axes label{x.labels[axis]};
    requireEqual(x.tensor.size(axis), x.sizesOf(label)[0],
                 "a subscript stands for the sizes {} and {}");
    indices.push_back(result.has(label[0]) ? iota(shape, result.find(label)[0])
                                           : Tensor(0));
  }
  return {gather(result.tensor, indices), result.labels};
}

static Labelled sumUnneeded(const Labelled &x, const Axes &needed) {
  Axes kept, summed;
  for (int64_t label : x.labels)
    (std::ranges::count(needed, label) ? kept : summed).push_back(label);
  if (summed.empty())
    return x;
  return {sum(product(x.sizesOf(summed)) == 1 ? x.tensor
                                              : toTotalType(x.tensor, {}),
              x.find(summed)),
          kept};
}

static Labelled contract(Labelled lhs, Labelled rhs, const Axes &needed) {
  lhs = sumUnneeded(lhs, join(needed, rhs.labels));
  rhs = sumUnneeded(rhs, join(needed, lhs.labels));
  Axes batch, rows, depth, columns;
  for (int64_t label : lhs.labels) {
    if (!rhs.has(label))
      rows.push_back(label);
    else
      (std::ranges::count(needed, label) ? batch : depth).push_back(label);
  }
  for (int64_t label : rhs.labels)
    if (!lhs.has(label))
      columns.push_back(label);

  auto toMatrices = [&](const Labelled &x, const Axes &down,
                        const Axes &across) {
    return reshape(x.arrange(join(join(batch, down), across)),
                   join(x.sizesOf(batch), {product(x.sizesOf(down)),
                                           product(x.sizesOf(across))}));
  };
  Tensor left = toMatrices(lhs, rows, depth),
         right = toMatrices(rhs, depth, columns);
  Tensor result = depth.empty() ? left * right : matmul(left, right);
  Axes outer = join(batch, rows);
  return {reshape(result, join(lhs.sizesOf(outer), rhs.sizesOf(columns))),
          join(outer, columns)};
}

static Tensor einsum(std::string equation, const Tensors &tensors,
                     Ignored /*path*/) {
  std::erase(equation, ' ');
  size_t arrow = equation.find("->");
  std::string inputs = equation.substr(0, arrow) + ",";
  expect(std::ranges::count(inputs, ',') == std::ssize(tensors),
         "the equation does not have {} operands", tensors.size());

  std::vector<Labelled> operands;
  Sizes sizes;
  Axes all;
  for (Tensor x : tensors) {
    std::string own = inputs.substr(0, inputs.find(','));
    inputs.erase(0, own.size() + 1);
    Axes labels = parseLabels(own, x.rank() - std::ssize(parseLabels(own, 0)));
    expect(std::ssize(labels) == x.rank(),
           "'{}' does not fit a tensor of rank {}", own, x.rank());
    for (int64_t axis = 0; axis < x.rank(); ++axis)
      if (Size &size = sizes.try_emplace(labels[axis], 1).first->second;
          size == 1)
        size = x.size(axis);
    operands.push_back({x.to(resultType(tensors)), labels});
    all = join(all, labels);
  }

  Axes output;
  if (arrow == std::string::npos) {
    for (auto [label, size] : sizes)
      if (label < 0 || std::ranges::count(all, label) == 1)
        output.push_back(label);
  } else {
    output = parseLabels(equation.substr(arrow + 2),
                         all.empty() ? 0 : -std::ranges::min(all));
  }
  for (int64_t label : output)
    expect(sizes.contains(label) && std::ranges::count(output, label) == 1,
           "each subscript of the output must occur there once, and in an "
           "operand");

  Labelled result = simplify(operands[0], sizes);
  for (size_t i = 1; i < operands.size(); ++i) {
    Axes needed = output;
    for (size_t later = i + 1; later < operands.size(); ++later)
      needed = join(needed, operands[later].labels);
    result = contract(result, simplify(operands[i], sizes), needed);
  }
  return sumUnneeded(result, output).arrange(output);
}

/// A sum of products of three tensors, each of which lacks some of the axes.
static Tensor trilinear(Tensor a, Tensor b, Tensor c, const Axes &notInA,
                        const Axes &notInB, const Axes &notInC,
                        const Axes &summed, Ignored /*unrolled*/) {
  int64_t rank = a.rank() + std::ssize(notInA);
  expect(rank <= 'z' - 'a' + 1, "it has too many dimensions");
  auto spell = [&](Axes lacking) {
    for (int64_t &axis : lacking)
      axis = wrapAxis(axis, rank);
    std::string labels;
    for (int64_t axis : otherAxes(lacking, rank))
      labels += char('a' + axis);
    return labels;
  };
  return einsum(fmt::format("{},{},{}->{}", spell(notInA), spell(notInB),
                            spell(notInC), spell(summed)),
                {a, b, c}, {});
}

void rules::addEinsumRules(RuleSet &rules) {
  rules.add("_trilinear", trilinear);
  rules.add("einsum", [](const std::string &equation,
                         const std::vector<TensorRef> &operands, Ignored path) {
    Tensors tensors;
    for (const TensorRef &operand : operands)
      tensors.push_back(operand.read());
    TensorRef result(einsum(equation, tensors, path), std::nullopt);
    // With a single operand, PyTorch may return a view of it.
    if (operands.size() == 1)
      result.mayAlias(operands[0]);
    return result;
  });
}
