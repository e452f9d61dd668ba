//===- Fragments.cpp - The registers that tensor cores multiply -----------===//

#include "Fragments.h"

#include "Intrinsics.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cuda;
namespace LLVM = mlir::LLVM;

static void multiplyOne(DType dtype, ArrayRef<Val> left, ArrayRef<Val> right,
                        llvm::MutableArrayRef<Val> sums) {
  CodeBuilder &builder = left.front().getBuilder();
  SmallVector<Value> operands;
  for (Val word : llvm::concat<const Val>(left, right))
    operands.push_back(
        dtype == DType::Float16
            ? builder.make<LLVM::BitcastOp>(
                  mlir::VectorType::get(2, builder.getF16Type()), word.get())
            : word.get());
  for (Val sum : sums)
    operands.push_back(sum.get());
  StringRef onHalves =
      dtype == DType::Float16 ? nvvm::mmaFloat16 : nvvm::mmaBFloat16;
  llvm::copy(nvvm::callForFour(
                 builder,
                 isHalf(dtype) ? onHalves : StringRef(nvvm::mmaTensorFloat32),
                 DType::Float32, operands),
             sums.begin());
}

void cuda::multiplyFragments(DType dtype, ArrayRef<Val> left,
                             ArrayRef<Val> right,
                             llvm::MutableArrayRef<Val> sums) {
  multiplyOne(dtype, left, right.take_front(2), sums.take_front(fragmentSums));
  multiplyOne(dtype, left, right.take_back(2), sums.take_back(fragmentSums));
}

Val cuda::packHalves(DType dtype, Val first, Val second) {
  CodeBuilder &builder = first.getBuilder();
  Type half = dtype == DType::Float16 ? Type(builder.getF16Type())
                                      : Type(builder.getBF16Type());
  Value pair = builder.make<LLVM::FPTruncOp>(
      mlir::VectorType::get(2, half), builder.fromLanes({first, second}).get());
  return {builder, builder.make<LLVM::BitcastOp>(builder.getI32Type(), pair),
          DType::Int32};
}

Val cuda::roundForTf32(Val x) {
  // Adding half an ulp to a NaN with every bit set would carry into the sign,
  // so NaNs are made canonical first.
  x = select(ne(x, x), x.like(NAN), x);
  Val rounded = (x.bitcast(DType::Int32) + 0x1000).bitcast(DType::Float32);
  return select(abs(rounded) < HUGE_VAL, rounded, x);
}

void SpilledSums::store(Size row, Size column, ArrayRef<Val> sums) {
  LoopNest &nest = threads.getNest();
  Size first = (row + getFragmentGroup(threads.getThread())) * pitch + column +
               getFragmentMember(threads.getThread()) * 2 + nest.lane(2);
  for (int64_t i = 0; i < std::ssize(sums); i += 2)
    nest.store(memory,
               first + i % fragmentSums / 2 * (fragmentRows / 2) * pitch +
                   i / fragmentSums * fragmentColumns,
               nest.getBuilder().fromLanes(sums.slice(i, 2)));
}

Val SpilledSums::load(const Index &place) {
  return threads.getNest().load(memory, DType::Float32,
                                place[0] * pitch + place[1]);
}
