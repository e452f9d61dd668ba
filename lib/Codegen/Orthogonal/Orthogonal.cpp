//===- Orthogonal.cpp - QR by reflectors, and the choice of a kernel ------===//

#include "Workspace.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

static void triangulate(Workspace &space, Size count, Size length) {
  Rows rows{space.evaluate(0), space.evaluate(count), space.evaluate(length)};
  Row weights = space.getRow(rows.count), v = space.getRow(rows.count + 1);
  space.copyRows(rows.first);
  space.forEach(rows.first, min(rows.count, rows.length), [&](Val k) {
    Row own = space.getRow(k);
    auto [weight, image] = space.makeReflector(v, own, k, rows.length);
    space.reflect(rows, k + 1, v, weight, k);
    space.set(weights, k, weight);
    space.set(own, k, image);
    space.forEach(k + 1, rows.length,
                  [&](Val i) { space.set(own, i, space.get(v, i)); });
  });
}

static void reflect(ElementEmitter &emitter, Workspace &space, CompositeOp op,
                    Size matrix) {
  Shape shape = shapeOf(op.getInputs()[0]);
  Value weights = op.getInputs()[2];
  Size steps = shapeOf(weights)[1];
  Rows rows{space.evaluate(0), space.evaluate(shape[1]),
            space.evaluate(shape[2])};
  Row v = space.getRow(rows.count);
  space.copyRows(rows.first);
  emitter.getNest().loop(steps, [&](Size step) {
    Size which = space.getOption("transposed") ? step : steps - 1 - step;
    Val k = space.evaluate(which);
    space.copy(v, 1, which);
    space.unpack(v, k, rows.length);
    space.reflect(rows, space.getOption("triangular") ? k : rows.first, v,
                  emitter.element(weights, {matrix, which}), k);
  });
}

static bool isSpectral(CompositeOp op) {
  return op.getName() == symmetricEigenName ||
         op.getName() == singularValuesName;
}

bool codegen::isOrthogonal(CompositeOp op) {
  return op.getName() == householderName || op.getName() == reflectName ||
         isSpectral(op);
}

void codegen::generateOrthogonal(ElementEmitter &emitter, CompositeOp op) {
  Shape shape = shapeOf(op.getInputs()[0]);
  Size work = shape[0] * shape[1] * (shape[1] + 32) *
              (floorDiv(shape[2], 8) + 4) * (isSpectral(op) ? 4 : 1);
  // A size that varies may be 0.
  Size tasks = shape[0] * min(min(shape[1], shape[2]), 1);
  emitter.getFrame().parallel(tasks, work, [&](Size task) {
    Size matrix = emitter.getNest().bindInScope(
        emitter.getNest().evaluate(task), shape[0]);
    Workspace space(emitter, op, matrix);
    if (op.getName() == householderName)
      triangulate(space, shape[1], shape[2]);
    else if (op.getName() == reflectName)
      reflect(emitter, space, op, matrix);
    else if (op.getName() == symmetricEigenName)
      findEigenvalues(space, shape[1]);
    else
      findSingularValues(space, shape[1], shape[2]);
  });
}
