//===- CodeBuilder.h - A typed builder of low-level code --------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_CODEBUILDER_H
#define BRAZE_CODEGEN_CODEBUILDER_H

#include "braze/Support/DType.h"
#include "braze/Support/LLVM.h"
#include "braze/Support/Size.h"

namespace braze::codegen {

class CodeBuilder;

/// A scalar or a vector in generated code. Operands of one operation have one
/// element type; a scalar is repeated to match a vector. A half is held as its
/// bits, and can only be moved, selected and converted.
class Val {
public:
  Val() = default;
  Val(CodeBuilder &builder, Value value, DType dtype)
      : builder(&builder), value(value), dtype(dtype) {}

  explicit operator bool() const { return bool(value); }
  CodeBuilder &getBuilder() const { return *builder; }
  Value get() const { return value; }
  DType getDType() const { return dtype; }
  /// 1 for a scalar.
  unsigned getLanes() const;

  /// A scalar constant of this element type.
  Val like(double number) const;
  /// Converts as `prim.convert` does.
  Val to(DType target) const;
  Val bitcast(DType target) const;
  Val splat(unsigned lanes) const;
  Val lane(unsigned index) const;
  /// The vector of `count` lanes from `first` on.
  Val lanes(unsigned first, unsigned count) const;
  /// Extends this vector with zeros to `count` lanes.
  Val padLanes(unsigned count) const;

private:
  CodeBuilder *builder = nullptr;
  Value value;
  DType dtype = DType::Int64;
};

using Vals = SmallVector<Val>;

Val operator+(Val lhs, Val rhs);
Val operator-(Val lhs, Val rhs);
Val operator*(Val lhs, Val rhs);
/// Integer division truncates, and traps as the machine's does.
Val operator/(Val lhs, Val rhs);
Val operator%(Val lhs, Val rhs);
Val operator&(Val lhs, Val rhs);
Val operator|(Val lhs, Val rhs);
Val operator^(Val lhs, Val rhs);
Val operator<<(Val lhs, Val rhs);
Val operator>>(Val lhs, Val rhs);
Val operator<(Val lhs, Val rhs);
Val operator<=(Val lhs, Val rhs);
Val eq(Val lhs, Val rhs);
Val ne(Val lhs, Val rhs);
/// `min` and `max` give NaN if either operand is NaN.
Val min(Val lhs, Val rhs);
Val max(Val lhs, Val rhs);
inline Val operator>(Val lhs, Val rhs) { return rhs < lhs; }
inline Val operator>=(Val lhs, Val rhs) { return rhs <= lhs; }

// A C++ number takes the type of the other operand.
#define BRAZE_WITH_NUMBER(function)                                            \
  inline Val function(Val lhs, double rhs) {                                   \
    return function(lhs, lhs.like(rhs));                                       \
  }                                                                            \
  inline Val function(double lhs, Val rhs) {                                   \
    return function(rhs.like(lhs), rhs);                                       \
  }
BRAZE_WITH_NUMBER(operator+)
BRAZE_WITH_NUMBER(operator-)
BRAZE_WITH_NUMBER(operator*)
BRAZE_WITH_NUMBER(operator/)
BRAZE_WITH_NUMBER(operator&)
BRAZE_WITH_NUMBER(operator<<)
BRAZE_WITH_NUMBER(operator>>)
BRAZE_WITH_NUMBER(operator<)
BRAZE_WITH_NUMBER(operator>)
BRAZE_WITH_NUMBER(operator>=)
BRAZE_WITH_NUMBER(eq)
BRAZE_WITH_NUMBER(ne)
BRAZE_WITH_NUMBER(min)
BRAZE_WITH_NUMBER(max)
#undef BRAZE_WITH_NUMBER

Val operator-(Val x);
Val operator~(Val x);
Val abs(Val x);
Val sqrt(Val x);
Val copySign(Val magnitude, Val sign);
/// `a * b + c`, with one rounding where the target has the instruction.
Val multiplyAdd(Val a, Val b, Val c);
/// The upper 64 bits of the product of two unsigned words.
Val multiplyHigh(Val lhs, Val rhs);
/// Shifts zeros in, whatever the type.
Val shiftRight(Val x, Val count);
Val unsignedLess(Val lhs, Val rhs);
Val select(Val condition, Val onTrue, Val onFalse);
/// The least of two indices, with a negative one counting as huge.
Val unsignedMin(Val lhs, Val rhs);

/// The number of bits up to the highest that is set.
Val bitWidth(Val x);

/// Lane `i` of the result is lane `mask[i]` of the concatenation of `parts`,
/// which must all have the same width.
Val shuffle(ArrayRef<Val> parts, ArrayRef<int64_t> mask);
/// Transposes a square matrix that has one vector for each row. Its side must
/// be a power of two.
Vals transpose(Vals rows);
/// Whether the condition holds in any lane.
Val anyLane(Val condition);

/// What generated code may count on.
struct MachineTraits {
  /// Whether there are instructions to convert float16.
  bool convertsFloat16 = false;
  /// The alignment of every buffer, if it is more than its elements'.
  int64_t bufferAlignment = 1;
  /// Without float64, long float32 sums use Kahan's method.
  bool hasFloat64 = true;
  /// Whether lanes move cheaply within and between vectors.
  bool hasShuffles = false;
  /// The number of vector accumulators that a reduction uses, to hide the
  /// latency of each addition.
  unsigned independentSums = 1;
};

/// Builds `arith`, `vector` and `scf` ops, and `llvm` ones for memory.
class CodeBuilder : public OpBuilder {
public:
  explicit CodeBuilder(Location loc, MachineTraits traits = {})
      : OpBuilder(loc.getContext()), loc(loc), traits(traits) {}

  const MachineTraits &getTraits() const { return traits; }

  Location getLoc() const { return loc; }
  void setLoc(Location next) { loc = next; }

  template <typename Op, typename... Args>
  Op make(Args &&...args) {
    return Op::create(*this, loc, std::forward<Args>(args)...);
  }

  Type getValType(DType dtype, unsigned lanes = 1);
  Type getPointerType();

  Val integer(int64_t number, DType dtype = DType::Int64);
  Val number(double number, DType dtype);
  /// From an attribute of a `prim` element type.
  Val constant(Attribute attribute, DType dtype);
  Val fromLanes(ArrayRef<Val> lanes);

  /// The address `offset` elements after `pointer`.
  Value advance(Value pointer, DType dtype, Val offset);
  Value advance(Value pointer, DType dtype, int64_t offset) {
    return offset ? advance(pointer, dtype, integer(offset)) : pointer;
  }
  /// A boolean is a byte in memory. `isAligned` promises that a vector's offset
  /// in its buffer is a multiple of its size. Otherwise only the alignment of
  /// an element is assumed.
  Val load(Value pointer, DType dtype, unsigned lanes = 1,
           bool isAligned = false);
  void store(Value pointer, Val value, bool isAligned = false);
  Value loadPointer(Value pointer);
  void prefetch(Value pointer);
  /// Space in the function's frame, aligned to a cache line.
  Value allocateLocal(DType dtype, int64_t count);

  /// Calls one of LLVM's intrinsics; null if it has no `result`.
  Value callIntrinsic(StringRef name, Type result, ValueRange arguments);
  /// Calls the member of `BrazeServices` that lies at byte `offset`.
  Val callService(Value call, size_t offset, ValueRange arguments,
                  std::optional<DType> result = std::nullopt);

  /// `body` takes the counter and the loop-carried values, and returns their
  /// values for the next iteration.
  Vals loop(Val begin, Val end, ArrayRef<Val> inits,
            function_ref<Vals(Val, Vals)> body);
  /// Repeats `body` for as long as `condition` holds for the carried values.
  Vals loopWhile(ArrayRef<Val> inits, function_ref<Val(const Vals &)> condition,
                 function_ref<Vals(Vals)> body);
  void when(Val condition, function_ref<void()> body);
  /// What `body` gives if the condition holds, and else `otherwise`.
  Vals when(Val condition, ArrayRef<Val> otherwise, function_ref<Vals()> body);
  /// Builds an if-else. `body` is called for each side, with true for the
  /// first, and returns that side's `count` i64 results.
  Vals branch(Val condition, size_t count, function_ref<Vals(bool)> body);

  /// Computes `size`, given the values of its atoms' operands by `evaluate` and
  /// of its unknowns by `lookUp`. If there is an `overflow` flag, it is raised
  /// where the result may be wrong.
  Val computeSize(Size size, function_ref<Val(Size)> evaluate,
                  function_ref<Val(const Size::Atom *)> lookUp,
                  Val *overflow = nullptr);

private:
  unsigned getAlignment(DType dtype, unsigned lanes, bool isAligned) const;

  Location loc;
  MachineTraits traits;
};

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_CODEBUILDER_H
