//===- Speculation.h - Evaluating code that may not run ---------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_BUILDER_SPECULATION_H
#define BRAZE_CONVERSION_ATENTOPRIM_BUILDER_SPECULATION_H

#include "Builder/Tensor.h"

#include <memory>

namespace braze::rules {

/// Records when a mutable object was made, relative to branches and loops.
class Birth {
public:
  Birth();

  /// Refuses a change to `what` if the object predates the innermost speculated
  /// branch or loop.
  void expectChangeable(std::string_view what) const;

private:
  friend class Speculation;
  uint64_t time;
};

/// The current value of a tensor's storage.
struct Cell {
  explicit Cell(Tensor value) : value(value) {}

  Tensor value;
  uint64_t writeCount = 0;
  Birth birth;
};

struct Container;
using ContainerRef = std::shared_ptr<Container>;

/// A scope for evaluating a branch or loop whose execution depends on data. It
/// records changes to objects that predate it, and undoes them when it ends.
class Speculation {
public:
  struct Effects {
    /// Cells, each with a value.
    std::vector<std::pair<std::shared_ptr<Cell>, Tensor>> cells;
    /// Containers, each with a copy that has its contents.
    std::vector<std::pair<ContainerRef, ContainerRef>> containers;
    /// The options that are ruled out here; see `Emitter::exclusions`.
    std::vector<std::pair<Size, int64_t>> exclusions;
  };

  Speculation();
  Speculation(const Speculation &) = delete;
  Speculation &operator=(const Speculation &) = delete;
  ~Speculation();

  static bool isActive();
  /// Every write to a cell goes through this.
  static void assign(const std::shared_ptr<Cell> &cell, Tensor value);
  /// Must be called before every change to a container.
  static void touch(const ContainerRef &container);
  /// Applies the effects of a speculation that has ended.
  static void replay(const Effects &effects);

  /// The changes so far to objects that predate this speculation.
  Effects getEffects() const;

private:
  friend class Birth;

  Speculation *outer;
  Birth start;
  Effects originals;
  size_t earlierExclusions;
};

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_BUILDER_SPECULATION_H
