//===- InnerProduct.h - A product that never leaves the cache ---*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CPU_INNERPRODUCT_H
#define BRAZE_BACKENDS_CPU_INNERPRODUCT_H

#include "Generators.h"
#include "RegisterTile.h"
#include "braze/Codegen/ContractionShape.h"

namespace braze::cpu {

/// The contraction with which the work of a composite starts.
struct InnerProduct {
  static constexpr int64_t panelVectors = 2;

  InnerProduct(codegen::ElementEmitter &emitter, prim::CompositeOp anchor,
               const Target &target)
      : emitter(emitter), nest(emitter.getNest()), anchor(anchor),
        problem(&*llvm::find_if(
            anchor.getBody().front(),
            [](Operation &op) {
              return isa<prim::MatmulOp, prim::ConvolutionOp>(op);
            })),
        lanes(target.getLanes(real)), width(panelVectors * lanes),
        tileRows(target.getTileRows(panelVectors)) {}

  Value getResult() const { return problem.op->getResult(0); }
  Size countWork() const {
    return floorDiv((problem.rows + 4) * problem.columns * problem.depth,
                    lanes);
  }

  /// The sums of `rows` with one panel of each of `parts`, row by row.
  codegen::Vals multiply(const Index &rows, ArrayRef<int64_t> parts,
                         Size panel) {
    int64_t vectors = std::ssize(parts) * panelVectors;
    return multiplyTile(
        nest, problem.depth, vectors,
        codegen::Vals(rows.size() * vectors,
                      nest.getBuilder().number(0, real).splat(lanes)),
        [&](int64_t row, Size k) {
          Index term = withSize(Index(problem.depthShape.size(), 0),
                                std::ssize(problem.depthShape) - 1, k);
          return emitter.element(anchor.getInputs()[0],
                                 problem.getLhsIndex(0, rows[row], term));
        },
        [&](Size k, int64_t v) {
          return emitter.element(anchor.getInputs()[1],
                                 {parts[v / panelVectors], panel, k,
                                  v % panelVectors * lanes + nest.lane(lanes)});
        });
  }

  codegen::ElementEmitter &emitter;
  codegen::LoopNest &nest;
  prim::CompositeOp anchor;
  codegen::ContractionShape problem;
  int64_t lanes, width, tileRows;
};

} // namespace braze::cpu

#endif // BRAZE_BACKENDS_CPU_INNERPRODUCT_H
