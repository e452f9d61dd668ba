//===- CudaFrame.cpp - A kernel as one GPU thread's function --------------===//

#include "CudaFrame.h"

#include "braze/Codegen/VectorMath.h"
#include "braze/Dialect/Exec/IR/Overwriting.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cuda;
using mlir::func::FuncOp;
using prim::BinaryKind;
using prim::UnaryKind;
namespace LLVM = mlir::LLVM;

/// Atomics need only be seen by this GPU.
static constexpr llvm::StringLiteral atomicScope = "device";

FuncOp cuda::createEntry(CodeBuilder &builder, ModuleOp module, StringRef name,
                         int64_t buffers, int64_t numbers) {
  SmallVector<Type> types(1 + buffers, builder.getPointerType());
  types.append(numbers, builder.getI64Type());
  builder.setInsertionPointToEnd(module.getBody());
  auto function =
      builder.make<FuncOp>(name, builder.getFunctionType(types, {}));
  builder.setInsertionPointToEnd(function.addEntryBlock());
  return function;
}

/// Lets LLVM read inputs through the read-only cache, and the simulator check
/// each access against its own tensor.
static void describeBuffers(FuncOp function, exec::KernelOp kernel) {
  mlir::Builder builder(function.getContext());
  SmallVector<Value> tensors(kernel.getBlock().getArguments());
  size_t arguments = tensors.size();
  if (!kernel.isInPlace())
    llvm::append_range(tensors, kernel.getOutputs());
  llvm::BitVector shared(tensors.size());
  for (size_t input = 0; input < arguments; ++input)
    for (size_t output = arguments; output < tensors.size(); ++output)
      if (exec::mayOverwrite(kernel, input, output - arguments))
        shared.set(input).set(output);
  SmallVector<mlir::DictionaryAttr> all(function.getNumArguments());
  for (auto [i, tensor] : llvm::enumerate(tensors)) {
    bool isArgument = i < arguments, isShared = shared[i];
    mlir::NamedAttrList attributes;
    if (!isShared)
      attributes.set(LLVM::LLVMDialect::getNoAliasAttrName(),
                     builder.getUnitAttr());
    if (!isShared && isArgument && (i > 0 || !kernel.isInPlace()))
      attributes.set(LLVM::LLVMDialect::getReadonlyAttrName(),
                     builder.getUnitAttr());
    if (int64_t bytes =
            prim::typeOf(tensor).getNumBytes().getConstant().value_or(0))
      attributes.set(LLVM::LLVMDialect::getDereferenceableAttrName(),
                     builder.getI64IntegerAttr(bytes));
    all[1 + i] = attributes.getDictionary(builder.getContext());
  }
  function.setAllArgAttrs(all);
}

CudaFrame::CudaFrame(exec::KernelOp kernel, ModuleOp module, StringRef name,
                     int64_t vectorBytes)
    : kernel(kernel), vectorBytes(vectorBytes),
      builder(kernel.getLoc(), gpuTraits),
      function(createEntry(builder, module, name, kernel.getNumBuffers(),
                           std::ssize(kernel.getParameters()) +
                               !kernel.getOutput())),
      nest(builder), threads(nest, function) {
  describeBuffers(function, kernel);
  for (auto [i, parameter] : llvm::enumerate(kernel.getParameters()))
    nest.bindSymbol(parameter,
                    {builder,
                     function.getArgument(1 + kernel.getNumBuffers() + i),
                     DType::Int64});
}

void CudaFrame::finish() {
  builder.make<mlir::func::ReturnOp>();
  kernel.setTasks(blocks);
  kernel.setWork(threads.getLaunchSharedBytes() +
                 (kernel.getOutput() ? brazeChecksNothing : 0));
}

Size CudaFrame::claimBlocks(Size count) {
  blocks = count;
  // Telling LLVM the range lets it divide indices in 32 bits.
  Val block = threads.getBlock();
  return nest.bind(
      count.isConstant() ? unsignedMin(block, nest.evaluate(count - 1)) : block,
      count);
}

void CudaFrame::parallel(Size count, Size, function_ref<void(Size)> body) {
  // These blocks come after those that the kernel has so far.
  Size block = nest.bind(threads.getBlock(), INT32_MAX);
  nest.within((block - blocks) * blockThreads + threads.getThread(), count,
              body);
  blocks = blocks + ceilDiv(count, blockThreads);
}

Val CudaFrame::exchangeIfEqual(Value address, Val expected, Val replacement) {
  Value outcome = builder.make<LLVM::AtomicCmpXchgOp>(
      address, expected.get(), replacement.get(),
      LLVM::AtomicOrdering::monotonic, LLVM::AtomicOrdering::monotonic,
      atomicScope);
  return {builder, builder.make<LLVM::ExtractValueOp>(outcome, 0),
          expected.getDType()};
}

void CudaFrame::fail(Val firstDetail, Val secondDetail) {
  auto field = [&](size_t offset) {
    return builder.advance(function.getArgument(0), DType::Int8,
                           int64_t(offset));
  };
  Val site(builder, function.getArguments().back(), DType::Int64);
  builder.when(eq(exchangeIfEqual(field(offsetof(BrazeCheckStatus, site)),
                                  site.like(0), site + 1),
                  0),
               [&] {
                 builder.store(field(offsetof(BrazeCheckStatus, firstDetail)),
                               firstDetail);
                 builder.store(field(offsetof(BrazeCheckStatus, secondDetail)),
                               secondDetail);
               });
}

static std::optional<LLVM::AtomicBinOp> findAtomic(BinaryKind kind,
                                                   DType dtype) {
  using Op = LLVM::AtomicBinOp;
  if (isFloat(dtype))
    return kind == BinaryKind::Add ? std::optional(Op::fadd) : std::nullopt;
  switch (kind) {
  case BinaryKind::Add:
    return Op::add;
  case BinaryKind::Min:
    return Op::min;
  case BinaryKind::Max:
    return Op::max;
  case BinaryKind::And:
    return Op::_and;
  case BinaryKind::Or:
    return Op::_or;
  default:
    return std::nullopt;
  }
}

void CudaFrame::combineAtomically(Value address, BinaryKind kind, Val value,
                                  ThreadBlock::Combine combine) {
  DType dtype = value.getDType();
  if (std::optional<LLVM::AtomicBinOp> atomic = findAtomic(kind, dtype)) {
    builder.make<LLVM::AtomicRMWOp>(*atomic, address, value.get(),
                                    LLVM::AtomicOrdering::monotonic,
                                    atomicScope);
    return;
  }
  // A compare-and-swap loop. It compares integers, so that a NaN equals itself.
  // The first load is not atomic, and may be stale.
  DType word = getInfo(dtype).bytes == 8 ? DType::Int64 : DType::Int32;
  Val guess = builder.load(address, word);
  builder.loopWhile(
      {guess, ~guess}, [](const Vals &x) { return ne(x[0], x[1]); },
      [&](const Vals &x) {
        return Vals{
            exchangeIfEqual(address, x[0],
                            combine(x[0].bitcast(dtype), value).bitcast(word)),
            x[0]};
      });
}

Val CudaFrame::callByLane(StringRef name, ArrayRef<Val> operands,
                          function_ref<Val(const Vals &)> define) {
  // All kernels end up in one PTX module, so each has names of its own.
  std::string symbol = (function.getName() + "_" + name).str();
  auto callee =
      function->getParentOfType<ModuleOp>().lookupSymbol<FuncOp>(symbol);
  if (!callee) {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPoint(function);
    Type real = builder.getF64Type();
    callee = builder.make<FuncOp>(
        symbol, builder.getFunctionType(
                    SmallVector<Type>(operands.size(), real), real));
    callee->setAttr("llvm.linkage", builder.getAttr<LLVM::LinkageAttr>(
                                        LLVM::Linkage::Internal));
    builder.setInsertionPointToEnd(callee.addEntryBlock());
    Vals arguments;
    for (Value argument : callee.getArguments())
      arguments.emplace_back(builder, argument, DType::Float64);
    builder.make<mlir::func::ReturnOp>(define(arguments).get());
  }
  return applyByLaneInFloat64(operands, [&](ValueRange lane) {
    return Val(builder,
               builder.make<mlir::func::CallOp>(callee, lane).getResult(0),
               DType::Float64);
  });
}

Val CudaFrame::callMath(UnaryKind kind, Val x) {
  auto call = [&](Val (*define)(Val)) {
    return callByLane(prim::stringifyEnum(kind), x, [&](const Vals &arguments) {
      return define(arguments[0]);
    });
  };
  if (kind == UnaryKind::Sin)
    return sin(x, [&] { return call(sinOfLarge); });
  if (kind == UnaryKind::Cos)
    return cos(x, [&] { return call(cosOfLarge); });
  return roundNatively(kind, x);
}

Val CudaFrame::callMath(BinaryKind kind, Val lhs, Val rhs) {
  auto call = [&](Val (*define)(Val, Val)) {
    return callByLane(prim::stringifyEnum(kind), {lhs, rhs},
                      [&](const Vals &x) { return define(x[0], x[1]); });
  };
  return kind == BinaryKind::Pow
             ? call(pow)
             : fmod(lhs, rhs, [&] { return call(fmodOfLarge); });
}
