//===- Patches.cpp - Between an image and its patches ---------------------===//

#include "Rules/Families.h"
#include "Windows.h"

using namespace braze;
using namespace braze::rules;

static Taps makeTaps(const Shape &image, const Axes &sizes,
                     const Axes &dilations, const Axes &padding,
                     const Axes &strides) {
  Window window{perAxis(sizes, 2, 1), perAxis(strides, 2, 1),
                perAxis(dilations, 2, 1), perAxis(padding, 2, 0)};
  for (int i : {0, 1}) {
    Size slack = image[i + 2] + 2 * window.padding[i] -
                 (window.sizes[i] - 1) * window.dilations[i] - 1;
    requireAtMost(0, slack, "a patch does not fit the padded image");
    window.counts.push_back(floorDiv(slack, window.strides[i]) + 1);
  }
  return Taps::sliding(image, window);
}

/// Exchanges the windows' axes with the taps'.
static Axes getPatchOrder() { return {0, 1, 4, 5, 2, 3}; }

static Tensor toColumns(Tensor x, const Axes &sizes, const Axes &dilations,
                        const Axes &padding, const Axes &strides) {
  return withBatch(x, 4, [&](Tensor batch) {
    Taps taps = makeTaps(batch.shape(), sizes, dilations, padding, strides);
    const Shape &n = taps.getShape();
    return reshape(permute(taps.read(batch, false), getPatchOrder()),
                   {n[0], n[1] * n[4] * n[5], n[2] * n[3]});
  });
}

static Tensor fold(Tensor x, const Shape &image, const Axes &sizes,
                   const Axes &dilations, const Axes &padding,
                   const Axes &strides) {
  expect(image.size() == 2, "expected a height and a width");
  return withBatch(x, 3, [&](Tensor batch) {
    Axes patch = perAxis(sizes, 2, 1);
    Size channels = floorDiv(batch.size(1), patch[0] * patch[1]);
    Taps taps = makeTaps(join({batch.size(0), channels}, image), sizes,
                         dilations, padding, strides);
    const Shape &n = taps.getShape();
    batch = matchShape(batch, {n[0], n[1] * n[4] * n[5], n[2] * n[3]});
    return taps
        .accumulate(
            permute(reshape(batch, pick(n, getPatchOrder())), getPatchOrder()))
        .to(x.dtype());
  });
}

void rules::addPatchRules(RuleSet &rules) {
  rules.add("im2col", toColumns);
  rules.add("col2im", fold);
}
