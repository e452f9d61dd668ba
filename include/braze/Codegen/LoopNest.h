//===- LoopNest.h - Loops whose indices are size expressions ----*- C++ -*-===//

#ifndef BRAZE_CODEGEN_LOOPNEST_H
#define BRAZE_CODEGEN_LOOPNEST_H

#include "braze/Codegen/CodeBuilder.h"
#include "braze/Dialect/Prim/IR/Prim.h"
#include "braze/Support/Shape.h"

#include <unordered_map>

namespace braze::codegen {

/// The loops around the insertion point. Their counters are `Size` indices with
/// known extents, so address arithmetic simplifies before any of it is emitted,
/// and each value is computed once, in the outermost loop that can have it.
///
/// An index may vary across the lanes of a vector. What depends on it is then a
/// vector, and memory is read whole where the lanes turn out adjacent.
class LoopNest {
public:
  using Body = function_ref<Vals(Size index, Vals carried)>;

  /// The builder's block is the outermost scope.
  explicit LoopNest(CodeBuilder &builder);

  CodeBuilder &getBuilder() const { return builder; }
  SizeTable &getSizeTable() const {
    return prim::getSizeTable(builder.getContext());
  }

  void bindSymbol(Size symbol, Val value);
  /// An index that holds `value`, which must lie in [0, extent).
  Size bind(Val value, Size extent);
  /// Like `bind`, for a value that is in range only in the current scope.
  /// Nothing that depends on the index is hoisted out of that scope.
  Size bindInScope(Val value, Size extent);
  /// An index that holds `value` if that lies in [0, extent), and else `extent
  /// - 1`.
  Size bindClamped(Val value, Size extent);
  /// Returns `index`, which must lie in [0, extent), or a new index bound to
  /// its value if it has many divisions. A chain of views would otherwise
  /// double the divisions at each step.
  Size abbreviate(Size index, Size extent);
  /// The index that is 0, 1, ... in the lanes of a vector.
  Size lane(unsigned lanes) const;

  /// Runs over [begin, end), which must lie in [0, extent).
  Vals loop(Size begin, Size end, Size extent, ArrayRef<Val> inits, Body body);
  /// Runs over [0, extent), unrolled if that is at most `mostUnrolled`.
  Vals loop(Size extent, ArrayRef<Val> inits, Body body,
            int64_t mostUnrolled = 1);
  void loop(Size extent, function_ref<void(Size)> body,
            int64_t mostUnrolled = 1);
  /// Runs over [0, extent), with `factor` copies of `body` in the main loop.
  Vals unrolledLoop(Size extent, int64_t factor, ArrayRef<Val> inits,
                    Body body);
  /// Runs over [begin, end), which must lie in [0, extent).
  void loop(Size begin, Size end, Size extent, function_ref<void(Size)> body);
  /// Runs over `count` rows, a power of two, while vectors run along the
  /// columns. An operand that is contiguous along the other axis is loaded as a
  /// whole tile before the loop, and transposed.
  void tileLoop(int64_t count, function_ref<void(Size)> body);
  /// Cuts [0, extent) into blocks of `size` and a shorter last one, and hands
  /// `body` the start and the length of each.
  void blockLoop(int64_t extent, int64_t size,
                 function_ref<void(Size, int64_t)> body);
  Vals loopWhile(ArrayRef<Val> inits, function_ref<Val(const Vals &)> condition,
                 function_ref<Vals(Vals)> body);
  void when(Val condition, function_ref<void()> body);
  Vals when(Val condition, ArrayRef<Val> otherwise, function_ref<Vals()> body);
  /// Runs `body` if `index` lies in [0, extent), and binds it in that scope.
  void within(Size index, Size extent, function_ref<void(Size)> body);
  /// Runs over first, first + step, ... below `extent`; `first` is below
  /// `step`.
  Vals stridedLoop(Size first, int64_t step, Size extent, ArrayRef<Val> inits,
                   Body body);
  void stridedLoop(Size first, int64_t step, Size extent,
                   function_ref<void(Size)> body);

  /// The number of blocks into which `vectorLoop` divides `extent`.
  static Size countBlocks(Size extent, unsigned lanes, int64_t blockVectors);
  /// Runs over [0, extent) in whole vectors and then over the remainder. The
  /// overload with a `block` runs only that block of `blockVectors` vectors,
  /// and the last block includes the remainder.
  Vals vectorLoop(Size extent, unsigned lanes, ArrayRef<Val> inits, Body body);
  void vectorLoop(Size extent, unsigned lanes, function_ref<void(Size)> body);
  void vectorLoop(Size extent, unsigned lanes, int64_t blockVectors, Size block,
                  function_ref<void(Size)> body);

  Val evaluate(Size size);
  /// `offset` must be the same in every lane.
  Value address(Value base, DType dtype, Size offset);
  Val load(Value base, DType dtype, Size offset);
  void store(Value base, Size offset, Val value);

  unsigned countLanes(ArrayRef<Size> sizes) const;
  Size inLane(Size size, unsigned lane) const;
  /// The nesting depth of the insertion point, which is 0 in the outermost
  /// scope.
  unsigned getDepth() const { return scopes.size() - 1; }
  /// The outermost scope in which all of these are known.
  unsigned depthOf(ArrayRef<Size> sizes) const;
  unsigned depthOf(ArrayRef<Val> values) const;
  /// A bound on how often the insertion point is reached, over all tasks.
  double countRuns() const { return scopes.back().runs; }
  /// Estimates `size` for `countRuns` and similar counts, by giving every
  /// unknown the same typical value.
  static double countTypically(Size size);
  /// Runs `build` with the insertion point at the current end of the enclosing
  /// scope `depth`, which hoists the code that it emits.
  Val at(unsigned depth, function_ref<Val()> build);
  /// The result of `build` for this key, computed once in a scope.
  Val memoize(const void *tag, ArrayRef<Size> index, function_ref<Val()> build);

private:
  using Key = std::pair<const void *, Index>;
  struct KeyHash {
    size_t operator()(const Key &key) const {
      return llvm::hash_combine(key.first,
                                llvm::hash_combine_range(key.second));
    }
  };
  struct Scope {
    Block *block;
    double runs = 1;
    std::unordered_map<Key, Val, KeyHash> values;
  };
  struct Binding {
    Val value;
    unsigned depth = 0;
    /// For an index that varies, its value in each lane.
    Index lanes;
  };

  /// The counter of a `tileLoop`, and the tiles that it has transposed.
  struct Tile {
    Size row;
    int64_t count;
    std::unordered_map<Key, Value, KeyHash> buffers;
  };

  /// Runs `body` in a new scope, which is entered `trips` times for each time
  /// that this one is.
  Vals inScope(double trips, function_ref<Vals()> body);
  Vals loop(Size begin, Size end, Size extent, Size mostTrips,
            ArrayRef<Val> inits, Body body);
  // Each of these loads lanes that are not adjacent, or gives null.
  Val loadFromTile(Value base, DType dtype, Size offset);
  Val loadByShuffle(Value base, DType dtype, Size offset);

  unsigned countLanes(const Size::Atom *unknown) const;
  /// Splits off the terms of `size` that need its innermost scope.
  std::pair<Size, Size> splitInnermost(Size size) const;
  Vals finishVectorLoop(Size extent, unsigned lanes, ArrayRef<Val> inits,
                        Body body);

  CodeBuilder &builder;
  std::vector<Scope> scopes;
  DenseMap<const Size::Atom *, Binding> bindings;
  std::unordered_map<Key, Size, KeyHash> clamped;
  std::optional<Tile> tile;
};

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_LOOPNEST_H
