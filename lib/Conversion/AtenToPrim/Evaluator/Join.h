//===- Join.h - Where the paths through a branch or loop meet ---*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_EVALUATOR_JOIN_H
#define BRAZE_CONVERSION_ATENTOPRIM_EVALUATOR_JOIN_H

#include "Crossing.h"

namespace braze::rules {

/// The variables' values and the side effects at the end of one path.
struct Path {
  std::vector<Object> variables;
  Speculation::Effects effects;
};

/// Everything that meets where paths join: variables, and the older tensors and
/// containers that some path has changed.
class Join {
public:
  Join(Boundary boundary, size_t variableCount)
      : boundary(boundary), variables(variableCount, Crossing(boundary)) {}

  /// Widens the join to cover all of `paths`, and returns whether it changed.
  bool widen(ArrayRef<const Path *> paths);
  bool hasChoice() const;

  /// The symbols and the types of what varies.
  std::pair<Shape, SmallVector<Type>> declare() const;
  Edge pack(const Path &path) const;
  /// Updates the tensors and containers, and returns the variables.
  std::vector<Object> unpack(Arrival arrival) const;

private:
  bool widen(const Path &path);

  Boundary boundary;
  std::vector<Crossing> variables;
  std::vector<std::shared_ptr<Cell>> cells;
  /// The changed containers, each with a description of its contents.
  std::vector<std::pair<ContainerRef, Crossing>> containers;
  /// The containers that some path leaves stale, so that nothing may read them.
  std::vector<ContainerRef> stale;
};

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_EVALUATOR_JOIN_H
