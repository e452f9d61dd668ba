//===- IntegerDots.cpp - Sums of products of small integers ---------------===//

#include "IntegerDots.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace braze;
using namespace braze::codegen;

Val cpu::regroup(Val x, DType dtype) {
  CodeBuilder &builder = x.getBuilder();
  unsigned lanes =
      x.getLanes() * getInfo(x.getDType()).bytes / getInfo(dtype).bytes;
  return {builder,
          builder.make<mlir::LLVM::BitcastOp>(builder.getValType(dtype, lanes),
                                              x.get()),
          dtype};
}

static Val addPortably(Val sums, Val lhs, Val rhs) {
  Val products = lhs.to(sums.getDType()) * rhs.to(sums.getDType());
  int64_t run = products.getLanes() / sums.getLanes();
  for (int64_t first = 0; first < run; ++first) {
    SmallVector<int64_t> mask;
    for (int64_t lane = first; lane < products.getLanes(); lane += run)
      mask.push_back(lane);
    sums = sums + shuffle(products, mask);
  }
  return sums;
}

/// Hides where an x86 vector comes from. LLVM would otherwise turn a chain of
/// sums into a tree, whose partial sums no longer fit the registers.
static Val pin(Val x) {
  CodeBuilder &builder = x.getBuilder();
  auto barrier = builder.make<mlir::LLVM::InlineAsmOp>(
      x.get().getType(), x.get(), "", "=v,0", /*has_side_effects=*/false,
      /*is_align_stack=*/false, mlir::LLVM::TailCallKind::None,
      mlir::LLVM::AsmDialectAttr(), mlir::ArrayAttr());
  return {builder, barrier.getRes(), x.getDType()};
}

Val cpu::repeatWord(const Target &target, Val codes) {
  Val word = regroup(codes, DType::Int32);
  return regroup(word.splat(target.getLanes(DType::Int32)), codes.getDType());
}

Val cpu::addProducts(const Target &target, Val sums, Val lhs, Val rhs) {
  CodeBuilder &builder = sums.getBuilder();
  bool isArm = target.native.isArm(), areBytes = lhs.getDType() == DType::UInt8;
  auto call = [&](const Twine &name, ValueRange operands) {
    return Val(builder,
               builder.callIntrinsic(
                   ((isArm ? "llvm.aarch64." : "llvm.x86.") + name).str(),
                   sums.get().getType(), operands),
               sums.getDType());
  };
  if (isArm && !target.isEmulated && lhs.getDType() == DType::Int8)
    return call("neon.sdot", {sums.get(), lhs.get(), rhs.get()});
  if (isArm || target.isEmulated ||
      (areBytes && target.native.arch == "x86-64"))
    return addPortably(sums, lhs, rhs);
  if (target.hasVnni)
    return call(Twine(areBytes ? "avx512.vpdpbusd." : "avx512.vpdpwssd.") +
                    Twine(8 * target.vectorBytes),
                {sums.get(), lhs.get(), rhs.get()});
  constexpr const char *names[][2] = {
      {"sse2.pmadd.wd", "ssse3.pmadd.ub.sw.128"},
      {"avx2.pmadd.wd", "avx2.pmadd.ub.sw"},
      {"avx512.pmaddw.d.512", "avx512.pmaddubs.w.512"}};
  return pin(sums + call(names[target.vectorBytes / 32][areBytes],
                         {lhs.get(), rhs.get()}));
}
