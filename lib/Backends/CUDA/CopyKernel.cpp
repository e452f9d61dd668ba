//===- CopyKernel.cpp - The kernel with which the runtime copies memory ---===//

#include "Generators.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cuda;

void cuda::generateCopy(ModuleOp module) {
  // A caller's tensor may be the source or the target, with any alignment.
  constexpr int64_t pieceBytes = brazeCopyBlockBytes / blockThreads,
                    words = pieceBytes / 4;
  CodeBuilder builder(module.getLoc(), gpuTraits);
  mlir::func::FuncOp function =
      createEntry(builder, module, "copy_bytes", 2, 1);
  LoopNest nest(builder);
  ThreadBlock threads(nest, function);
  Value target = function.getArgument(1), source = function.getArgument(2);
  auto toNumber = [&](Value pointer) {
    return Val(
        builder,
        builder.make<mlir::LLVM::PtrToIntOp>(builder.getI64Type(), pointer),
        DType::Int64);
  };
  Val first =
      (threads.getBlock() * blockThreads + nest.evaluate(threads.getThread())) *
      pieceBytes;
  Val end = min(first + pieceBytes,
                Val(builder, function.getArgument(3), DType::Int64));
  Val isWhole = eq(end - first, pieceBytes) &
                eq((toNumber(target) | toNumber(source)) & (pieceBytes - 1), 0);
  auto copy = [&](Val offset, DType dtype, unsigned lanes) {
    Val piece = builder.load(builder.advance(source, DType::Int8, offset),
                             dtype, lanes, /*isAligned=*/true);
    builder.store(builder.advance(target, DType::Int8, offset), piece,
                  /*isAligned=*/true);
    return Vals();
  };
  builder.branch(isWhole, 0, [&](bool atOnce) {
    if (atOnce)
      return copy(first, DType::Int32, words);
    return builder.loop(first, end, {}, [&](Val offset, const Vals &) {
      return copy(offset, DType::Int8, 1);
    });
  });
  builder.make<mlir::func::ReturnOp>();
}
