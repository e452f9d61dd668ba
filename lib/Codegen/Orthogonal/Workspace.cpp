//===- Workspace.cpp - Rows that a task reflects and rotates --------------===//

#include "Workspace.h"

#include "braze/Support/Padding.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

Workspace::Workspace(ElementEmitter &emitter, CompositeOp op, Size matrix)
    : emitter(emitter), builder(emitter.getNest().getBuilder()), op(op),
      matrix(matrix), dtype(dtypeOf(op)),
      lanes(std::clamp<int64_t>(emitter.getFrame().getVectorBytes() /
                                    getInfo(dtype).bytes,
                                1, workspaceRowMultiple)),
      pitch(evaluate(shapeOf(op)[2])) {
  exec::KernelOp kernel = emitter.getKernel();
  assert(kernel.getRoot() == op && "it cannot have an epilogue");
  Size elements = shapeOf(op)[1] * shapeOf(op)[2];
  base = emitter.getNest().address(
      emitter.getFrame().getBuffer(kernel.getNumBuffers() - 1), dtype,
      matrix * elements);
  clear({base}, builder.integer(0), evaluate(elements));
}

int64_t Workspace::getOption(StringRef name) const {
  return op->getAttrOfType<mlir::DenseI64ArrayAttr>(name)[0];
}

Row Workspace::getRow(Val number) const {
  return {builder.advance(base, dtype, number * pitch)};
}

Val Workspace::get(Row row, Val i) const {
  return builder.load(builder.advance(row.start, dtype, i), dtype);
}

Val Workspace::load(Row row, Val i) const {
  return builder.load(builder.advance(row.start, dtype, i), dtype, lanes);
}

void Workspace::set(Row row, Val i, Val x) const {
  builder.store(builder.advance(row.start, dtype, i), x);
}

void Workspace::forEach(Val begin, Val end,
                        function_ref<void(Val)> body) const {
  builder.loop(begin, end, {}, [&](Val i, const Vals &) {
    body(i);
    return Vals();
  });
}

Vals Workspace::forVectors(Val from, Val length, ArrayRef<Val> inits,
                           function_ref<Vals(Val, Vals)> body) const {
  double shift = llvm::Log2_32(lanes);
  return builder.loop(
      from >> shift, (length + (lanes - 1)) >> shift, inits,
      [&](Val i, Vals x) { return body(i << shift, std::move(x)); });
}

void Workspace::forVectors(Val from, Val length,
                           function_ref<void(Val)> body) const {
  forVectors(from, length, {}, [&](Val i, const Vals &) {
    body(i);
    return Vals();
  });
}

Val Workspace::measureLanes(Val i, Val from) const {
  Vals steps;
  for (unsigned lane = 0; lane < lanes; ++lane)
    steps.push_back(builder.integer(lane, DType::Int32));
  return builder.fromLanes(steps) +
         max(min(i - from, workspaceRowMultiple), -workspaceRowMultiple)
             .to(DType::Int32);
}

void Workspace::copy(Row target, int operand, Size row) const {
  LoopNest &nest = emitter.getNest();
  Value source = CompositeOp(op).getInputs()[operand];
  nest.vectorLoop(shapeOf(source)[2], lanes, [&](Size i) {
    set(target, nest.evaluate(nest.inLane(i, 0)),
        emitter.element(source, {matrix, row, i}).splat(nest.countLanes(i)));
  });
}

void Workspace::copyRows(Val first) const {
  emitter.getNest().loop(
      shapeOf(CompositeOp(op).getInputs()[0])[1],
      [&](Size row) { copy(getRow(first + evaluate(row)), 0, row); });
}

void Workspace::setUnits(const Rows &rows) const {
  forEach(builder.integer(0), rows.count,
          [&](Val i) { set(getRow(rows, i), i, builder.number(1, dtype)); });
}

void Workspace::unpack(Row v, Val from, Val length) const {
  forVectors(from, length, [&](Val i) {
    Val place = measureLanes(i, from), x = load(v, i);
    set(v, i, select(place > 0, x, select(place < 0, x.like(0), x.like(1))));
  });
}

Val Workspace::dot(Row x, Row y, Val from, Val length) const {
  Vals sums =
      forVectors(from, length, builder.number(0, dtype).splat(lanes),
                 [&](Val i, const Vals &sum) {
                   return Vals{multiplyAdd(load(x, i), load(y, i), sum[0])};
                 });
  return emitter.reduceLanes(BinaryKind::Add, sums[0]);
}

void Workspace::addScaled(Row target, ArrayRef<std::pair<Row, Val>> terms,
                          Val from, Val length) const {
  forVectors(from, length, [&](Val i) {
    Val sum = load(target, i);
    for (auto [row, factor] : terms)
      sum = multiplyAdd(load(row, i), factor.splat(lanes), sum);
    set(target, i, sum);
  });
}

void Workspace::clear(Row target, Val from, Val length) const {
  forVectors(from, length, [&](Val i) {
    set(target, i, builder.number(0, dtype).splat(lanes));
  });
}

Workspace::Reflection Workspace::makeReflector(Row v, Row x, Val from,
                                               Val length) const {
  Val head = get(x, from), zeros = head.like(0).splat(lanes);
  auto foldTail = [&](BinaryKind kind, function_ref<Val(Val)> term) {
    Vals all = forVectors(from, length, zeros, [&](Val i, const Vals &total) {
      Val tail = select(measureLanes(i, from) > 0, load(x, i), zeros);
      return Vals{emitter.combine(kind, total[0], term(tail))};
    });
    return emitter.reduceLanes(kind, all[0]);
  };
  // Dividing by the greatest element keeps the squares from overflowing or
  // underflowing, even for subnormal inputs.
  Val top = foldTail(BinaryKind::Max, [](Val y) { return abs(y); }),
      unit = max(top, abs(head)), isDone = eq(top, 0);
  auto square = [&](Val y) { return (y / unit) * (y / unit); };
  Val image = -copySign(sqrt(foldTail(BinaryKind::Add, square) + square(head)),
                        head),
      divisor = select(isDone, head.like(1), head / unit - image),
      scale = select(isDone, head.like(1), unit);
  forVectors(from, length, [&](Val i) {
    Val place = measureLanes(i, from);
    set(v, i,
        select(place > 0, load(x, i) / scale / divisor,
               select(place < 0, zeros, head.like(1))));
  });
  return {select(isDone, head.like(0), -divisor / image),
          select(isDone, head, image * unit)};
}

void Workspace::reflect(const Rows &rows, Val first, Row v, Val weight,
                        Val from) const {
  // Several rows at once hide the latency of their sums, and share each load of
  // the reflector.
  auto reflectSome = [&](Val start, int count) {
    SmallVector<Row> own;
    for (int k = 0; k < count; ++k)
      own.push_back(getRow(rows, start + k));
    Vals sums =
        forVectors(from, rows.length, Vals(count, weight.like(0).splat(lanes)),
                   [&](Val i, Vals totals) {
                     Val shared = load(v, i);
                     for (auto [row, total] : llvm::zip(own, totals))
                       total = multiplyAdd(load(row, i), shared, total);
                     return totals;
                   });
    for (Val &sum : sums)
      sum = (emitter.reduceLanes(BinaryKind::Add, sum) * -weight).splat(lanes);
    forVectors(from, rows.length, [&](Val i) {
      Val shared = load(v, i);
      for (auto [row, factor] : llvm::zip(own, sums))
        set(row, i, multiplyAdd(shared, factor, load(row, i)));
    });
  };
  Val groups = max(rows.count - first, 0) >> 2;
  forEach(groups.like(0), groups,
          [&](Val i) { reflectSome(first + i * 4, 4); });
  forEach(first + groups * 4, rows.count, [&](Val i) { reflectSome(i, 1); });
}

void Workspace::rotate(const Rows &rows, Val x, Val y,
                       Rotation rotation) const {
  Row first = getRow(rows, x), second = getRow(rows, y);
  Val cosine = rotation.cosine.splat(lanes), sine = rotation.sine.splat(lanes);
  forVectors(x.like(0), rows.length, [&](Val i) {
    Val a = load(first, i), b = load(second, i);
    set(first, i, multiplyAdd(cosine, a, sine * b));
    set(second, i, multiplyAdd(cosine, b, -(sine * a)));
  });
}

void Workspace::exchange(const Rows &rows, Val x, Val y) const {
  Row first = getRow(rows, x), second = getRow(rows, y);
  forVectors(x.like(0), rows.length, [&](Val i) {
    Val kept = load(first, i);
    set(first, i, load(second, i));
    set(second, i, kept);
  });
}
