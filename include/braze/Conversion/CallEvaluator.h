//===- CallEvaluator.h - Evaluates calls one at a time ----------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_CALLEVALUATOR_H
#define BRAZE_CONVERSION_CALLEVALUATOR_H

#include "braze/Conversion/Resolver.h"
#include "braze/Support/DType.h"
#include "braze/Support/Shape.h"
#include "braze/Support/SizeTable.h"

#include <memory>
#include <variant>

namespace braze {

/// Tells a front end what each call gives while the model is still running. It
/// applies the rules of `convert-aten-to-prim`, so the sizes that the model
/// sees are those that get compiled.
class CallEvaluator {
public:
  /// Names a value for as long as the evaluator lives.
  struct Handle {
    size_t index;
  };

  struct Operand {
    std::variant<std::monostate, bool, Size, double, std::string, Handle,
                 std::vector<Operand>>
        value;
  };

  struct Result {
    enum class Kind : uint8_t {
      None,
      Tensor,
      /// A sparse or quantized tensor, of which only the shape is described.
      Parts,
      Integer,
      Real,
      Boolean,
      Sequence,
      Other,
    };

    Kind kind = Kind::Other;
    Handle handle{};
    /// An integer's value, or the condition under which a boolean is true, if
    /// it follows from sizes alone.
    std::optional<Size> size;
    /// A real's value, if it is a constant.
    std::optional<double> real;
    DType dtype = DType::Float32;
    Shape shape;
    /// The strides that PyTorch would give the tensor, if they are known.
    std::optional<Shape> strides;
    /// Results that are the same tensor have the same `identity`, and results
    /// that alias have the same `storage`.
    uintptr_t identity = 0, storage = 0;
    std::vector<Result> elements;
    /// Keeps these sizes valid once the evaluator has gone.
    std::shared_ptr<SizeTable> table;
  };

  struct Outcome {
    enum class Kind : uint8_t {
      Done,
      Unsupported,
      /// PyTorch raises as well.
      Invalid,
      /// The rule would take `sizes[0]` not to be 1, and to equal `sizes[1]` if
      /// there is one. Nothing has been written. Call again, either with
      /// operands in which a size is the constant 1, or after `accept`.
      Assumption,
    };

    Kind kind = Kind::Done;
    std::string reason;
    std::vector<Result> results;
    /// The storages that the call has written.
    std::vector<uintptr_t> written;
    /// The conditions that the call checks, or the sizes of an assumption.
    Shape sizes;
    bool drawsRandomNumbers = false;
    /// Whether any part of the call falls back to PyTorch.
    bool fallsBack = false;
    /// Keeps `sizes` valid once the evaluator has gone.
    std::shared_ptr<SizeTable> table;
  };

  enum class Role : uint8_t {
    Argument,
    Weight,
    /// A weight that PyTorch does not hold contiguously.
    StridedWeight,
    /// The operand of a decomposition.
    Operand,
  };

  CallEvaluator(Resolver resolver, DType defaultDType);
  ~CallEvaluator();

  /// Every size that the evaluator is given must belong to this table.
  SizeTable &getSizeTable() const;
  /// Reads the text of a size. Its symbols are then never reused for sizes that
  /// come from data. Throws `std::invalid_argument` at bad text.
  Size parseSize(const std::string &text);
  Result addTensor(const Shape &shape, DType dtype, Role role);

  /// `callee`, `writes` and `resultCount` are as in `aten.call`. What the
  /// resolver throws passes through.
  Outcome call(const std::string &callee, const std::vector<Operand> &operands,
               const std::vector<int64_t> &writes, unsigned resultCount);
  /// Lets later calls make the assumption that has these sizes.
  void accept(const Shape &sizes);

private:
  class Impl;
  std::unique_ptr<Impl> impl;
};

} // namespace braze

#endif // BRAZE_CONVERSION_CALLEVALUATOR_H
