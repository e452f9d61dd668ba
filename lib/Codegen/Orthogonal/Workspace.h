//===- Workspace.h - Rows that a task reflects and rotates ------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_ORTHOGONAL_WORKSPACE_H
#define BRAZE_CODEGEN_ORTHOGONAL_WORKSPACE_H

#include "braze/Codegen/Orthogonal.h"

namespace braze::codegen {

/// The address of a row's first element.
struct Row {
  Value start;
};

/// Consecutive rows, of which only the first `length` elements are in use.
struct Rows {
  Val first, count, length;
};

/// Turns `(x, y)` into `(cosine * x + sine * y, cosine * y - sine * x)`.
struct Rotation {
  Val cosine, sine;
};

/// One matrix of a composite's result. All of its functions work in whole
/// vectors, so an element before `from` or after the length may be touched.
class Workspace {
public:
  /// Starts as zeros.
  Workspace(ElementEmitter &emitter, prim::CompositeOp op, Size matrix);

  CodeBuilder &getBuilder() const { return builder; }
  DType getDType() const { return dtype; }
  /// The value of a size. It must be asked for outside any loop of `forEach`.
  Val evaluate(Size size) const { return emitter.getNest().evaluate(size); }
  /// The number in one of the composite's attributes.
  int64_t getOption(StringRef name) const;

  Row getRow(Val number) const;
  Row getRow(const Rows &rows, Val i) const { return getRow(rows.first + i); }
  Val get(Row row, Val i) const;
  void set(Row row, Val i, Val x) const;
  void forEach(Val begin, Val end, function_ref<void(Val)> body) const;

  /// Copies a row of one of the composite's operands.
  void copy(Row target, int operand, Size row) const;
  /// Copies all rows of the first operand.
  void copyRows(Val first) const;
  /// Turns rows of zeros into the rows of an identity matrix.
  void setUnits(const Rows &rows) const;
  /// Turns a row of the packed QR into its Householder vector, by writing zeros
  /// before `from` and a 1 at `from`.
  void unpack(Row v, Val from, Val length) const;

  Val dot(Row x, Row y, Val from, Val length) const;
  /// Adds to `target` each row of `terms` times its factor.
  void addScaled(Row target, ArrayRef<std::pair<Row, Val>> terms, Val from,
                 Val length) const;
  void clear(Row target, Val from, Val length) const;

  /// A Householder reflector's scalar factor (LAPACK's `tau`), and the value to
  /// which it maps the row's leading element (`beta`).
  struct Reflection {
    Val weight, image;
  };
  /// Fills `v` with the reflector that clears `x` after `from`.
  Reflection makeReflector(Row v, Row x, Val from, Val length) const;
  /// Reflects the rows from `first` on.
  void reflect(const Rows &rows, Val first, Row v, Val weight, Val from) const;
  void rotate(const Rows &rows, Val x, Val y, Rotation rotation) const;
  void exchange(const Rows &rows, Val x, Val y) const;

private:
  /// Runs over the vectors that cover [from, length), by their first elements.
  Vals forVectors(Val from, Val length, ArrayRef<Val> inits,
                  function_ref<Vals(Val, Vals)> body) const;
  void forVectors(Val from, Val length, function_ref<void(Val)> body) const;
  Val load(Row row, Val i) const;
  /// How far each lane of the vector at `i` lies after `from`.
  Val measureLanes(Val i, Val from) const;

  ElementEmitter &emitter;
  CodeBuilder &builder;
  prim::CompositeOp op;
  Size matrix;
  DType dtype;
  unsigned lanes;
  Value base;
  Val pitch;
};

void findEigenvalues(Workspace &space, Size count);
void findSingularValues(Workspace &space, Size count, Size length);

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_ORTHOGONAL_WORKSPACE_H
