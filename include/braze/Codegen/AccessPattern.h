//===- AccessPattern.h - How a fused value walks through memory -*- C++ -*-===//

#ifndef BRAZE_CODEGEN_ACCESSPATTERN_H
#define BRAZE_CODEGEN_ACCESSPATTERN_H

#include "braze/Codegen/ElementEmitter.h"

namespace braze::codegen {

/// The strides with which a value in a kernel walks through each buffer that it
/// reads. Generators use them to choose their loops.
class AccessPattern {
public:
  /// A buffer that is read or written.
  struct Access {
    /// By axis, in elements; none where the address is not linear in the axis.
    std::vector<std::optional<Size>> strides;
    /// The number of elements in the buffer.
    Size count;
    /// The offset of the first element, if all strides are known.
    Size origin;
  };

  explicit AccessPattern(Value value);
  /// Also includes the store of `part` to `output` as an access.
  AccessPattern(const OutputPart &part, Value output);

  ArrayRef<Access> getAccesses() const { return accesses; }
  /// True only where the value cannot vary along the axis.
  bool isConstantAlong(int64_t axis) const;
  /// An expression that is 0 when every line along `axis` is contiguous and
  /// starts at a multiple of `elements`. The value must be a view of a buffer.
  Size getMisalignment(int64_t axis, int64_t elements) const;
  /// The axes along which the result of some reduction varies.
  Axes getReducedAxes() const;

  /// Splits `axes` into runs that every access can treat as a single axis. Axes
  /// of size 1 are dropped.
  std::vector<Axes> groupAxes(const Axes &axes) const;
  /// The size of each run that `groupAxes` finds, or `{1}` if there is none.
  Shape mergeAxes(const Axes &axes) const;

private:
  void visit(Value value, Index index);
  void add(Size offset, Size count);
  /// Makes a new symbolic index for each extent.
  Index makeIndex(ArrayRef<Size> extents);

  SizeTable &table;
  Shape shape;
  /// A symbolic index that stands for any element of the value.
  Index probe;
  std::vector<Access> accesses;
  DenseMap<Value, std::vector<Index>> visited;
  /// For each axis, whether the result of some reduction varies along it.
  std::vector<bool> isReduced;
  /// Whether some op has an access that is not listed.
  bool isOpaque = false;
  int64_t indexCount = 0;
};

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_ACCESSPATTERN_H
