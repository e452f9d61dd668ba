//===- ElementEmitter.h - Single elements of fused tensors ------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_ELEMENTEMITTER_H
#define BRAZE_CODEGEN_ELEMENTEMITTER_H

#include "braze/Codegen/KernelFrame.h"

namespace braze::codegen {

/// A value that a kernel computes, and where in its output that goes.
struct OutputPart {
  /// The index in the output of the value's element.
  Index locate(Index index) const;

  Value value;
  Index starts;
  Axes steps;
  /// The other outputs of an elementwise kernel, which have the value's shape.
  ValueRange siblings;
};

/// Computes the element of any value in a kernel at any index, by asking the
/// same of its operands. Views thus become index arithmetic, and reductions
/// loops. Generators choose the outer loops and leave the rest to this.
class ElementEmitter {
public:
  ElementEmitter(exec::KernelOp kernel, KernelFrame &frame);

  exec::KernelOp getKernel() const { return kernel; }
  KernelFrame &getFrame() const { return frame; }
  LoopNest &getNest() const { return nest; }
  /// The number of lanes in the kernel's vectors. Its widest float type decides
  /// this, or its widest integer type if it has no floats.
  unsigned getLanes() const { return lanes; }
  /// A rough count of the cycles that the whole kernel takes.
  Size estimateWork() const;
  const SizeRanges &getRanges() const { return ranges; }
  /// A value of `size` to tune for.
  int64_t guess(Size size) const { return ranges.guess(size); }
  /// The values that the kernel stores: one, or each operand of a
  /// concatenation.
  ArrayRef<OutputPart> getParts() const { return parts; }

  Val element(Value value, ArrayRef<Size> index);
  /// An element of an index tensor, as an index into an axis of size `extent`.
  Size indexElement(Value value, ArrayRef<Size> index, Size extent);
  /// Prefetches the arguments that `element` would read directly, including the
  /// indices of gathers. With `isGathered`, it instead loads those indices and
  /// prefetches the elements that they select.
  void prefetch(Value value, Index index, bool isGathered);
  /// Where an element of a view of an argument lies.
  Value addressOf(Value value, ArrayRef<Size> index);

  /// The element at `index`, or `outside` if there is none.
  Val paddedElement(Value value, Index index, Val outside);
  /// Takes an element of the anchor that a tuned generator has computed,
  /// applies the kernel's epilogue to it, and stores the result.
  void finishAnchor(Value anchor, ArrayRef<Size> index, Val element);
  /// From now on, `element` gets the elements of `value` from `source` instead
  /// of computing them. Each call replaces the previous one.
  void supply(Value value, std::function<Val(ArrayRef<Size> index)> source) {
    supplied = {value, std::move(source)};
  }
  /// Whether the epilogue is short enough to be emitted once for each
  /// accumulator of a tile.
  bool hasShortEpilogue() const;
  /// Adds a task that writes the padding, if the kernel ends in a `prim.pad`.
  void fillMargins();

  /// The two factors of term `k` of a matmul's or a convolution's element, in
  /// the operands' type. For a convolution, `k` is a tap and a channel.
  Val leftFactor(Operation *contraction, ArrayRef<Size> index, const Index &k);
  Val rightFactor(Operation *contraction, ArrayRef<Size> index, const Index &k);
  /// Whether `value` is a view of an argument whose elements are adjacent along
  /// `axis`.
  bool isContiguousAlong(Value value, int64_t axis);

  /// Threads that compute one row together, and so take the same path through
  /// the code.
  struct Team {
    Size member;
    int64_t size;
    /// Gives every member the combination of all members' values.
    std::function<Val(prim::BinaryKind, Val)> share;
  };
  /// From now on, the members divide each `prim.reduce` among them.
  void setTeam(Team members) { team = std::move(members); }

  /// From now on, `op` stores its input in the output, from which the input's
  /// other users load it instead of computing it again. The output's row must
  /// be written only after that, and by the task in whose scope this is called.
  void keepInputOf(prim::ReduceOp op) {
    keeper = op;
    keeperDepth = nest.getDepth();
  }
  /// Notes how many steps the code takes, and how many the unfused ops would.
  /// `verify-work` compares the two.
  void recordSteps();

  /// Fails the call unless the assertion holds at `index`.
  void checkElement(prim::AssertOp op, ArrayRef<Size> index);

  Val loadOutput(ArrayRef<Size> index);
  void storeOutput(ArrayRef<Size> index, Val element);
  /// Computes and stores an element of the part, and of each of its siblings.
  void storePart(const OutputPart &part, const Index &index);

  Val combine(prim::BinaryKind kind, Val lhs, Val rhs);
  Val identity(prim::BinaryKind kind, DType dtype);

  struct Reduction {
    prim::BinaryKind kind;
    DType dtype;
    Shape extents;
    /// The lanes of the result.
    unsigned lanes = 1;
    /// Whether a scalar result may be summed in vectors along the last extent.
    bool mayVectorize = false;
    /// The number of independent vector accumulators, if the sum is vectorized.
    unsigned ways = 1;
    /// A narrower type in which the vector accumulators may sum a few steps
    /// before they are added to the total.
    std::optional<DType> partType;
  };
  /// Combines the lanes of `x` down to `count`.
  Val reduceLanes(prim::BinaryKind kind, Val x, unsigned count = 1);
  /// Folds `step` over every index below the extents, from the identity.
  Val reduce(const Reduction &reduction,
             function_ref<Val(Val total, const Index &)> step);

private:
  Val compute(Operation *op, ArrayRef<Size> index);
  Val computeElementwise(Operation *op, ArrayRef<Val> operands);
  Val computeUnary(prim::UnaryKind kind, Val x);
  /// Like `reduce`, but divides the terms among `members` if that is not null.
  /// A sum that `isLong` uses float64 or Kahan's method, so `step` must take
  /// its type from the total.
  Val reduceAccurately(Reduction reduction, bool isLong, const Team *members,
                       function_ref<Val(Val total, const Index &)> step);
  Val computeReduce(prim::ReduceOp op, ArrayRef<Size> index);
  Val computeWindow(prim::ReduceWindowOp op, ArrayRef<Size> index);
  Val computeContraction(Operation *op, ArrayRef<Size> index);
  Index getSourceIndex(prim::GatherOp op, ArrayRef<Size> index);
  /// Folds `step` into `total` over the first `count` groups of `ways` vectors.
  Val reduceGroups(const Reduction &reduction, Size count, Val total,
                   function_ref<Val(Val total, Size)> step);
  /// Computes `a * b + c` or `1 + exp(x)` as one operation. Returns null if
  /// `op` is neither.
  Val computeFusedSum(prim::BinaryOp op, ArrayRef<Size> index);
  /// Emits an element of `op` in scope `depth`, and counts its steps.
  Val emitAt(Operation *op, unsigned depth, function_ref<Val()> build);
  /// Looks through views and composites.
  Value resolve(Value value, Index &index);

  exec::KernelOp kernel;
  KernelFrame &frame;
  LoopNest &nest;
  CodeBuilder &builder;
  unsigned lanes;
  SizeRanges ranges;
  SmallVector<OutputPart> parts;
  double steps = 0;
  prim::ReduceOp keeper;
  unsigned keeperDepth = 0;
  bool isKeeping = false;
  std::pair<Value, Val> provided;
  std::pair<Value, std::function<Val(ArrayRef<Size>)>> supplied;
  std::optional<Team> team;
};

/// The extents that a matmul or a convolution sums over.
Shape getDepthShape(Operation *contraction);

/// Whether the op reduces the axis that is stored last, and that is long enough
/// for vectors.
bool reducesLastAxis(prim::ReduceOp op);
/// Whether the op is an expensive math function, such as `sqrt`, `exp` or
/// `pow`.
bool isElementary(Operation *op);

/// The type in which a scan accumulates. PyTorch's does in float64.
inline DType getScanType(prim::ScanOp op) {
  return isFloat(prim::dtypeOf(op)) ? DType::Float64 : prim::dtypeOf(op);
}

/// The generator that takes any kernel. A back end works with this alone.
void generateLoops(ElementEmitter &emitter);

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_ELEMENTEMITTER_H
