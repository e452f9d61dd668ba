//===- Frame.cpp - A kernel as the function of one work-item --------------===//

#include "Frame.h"

using namespace braze;
using namespace braze::opencl;
using codegen::Val;
using mlir::func::FuncOp;

/// Leaves the builder inside it.
static FuncOp createFunction(codegen::CodeBuilder &builder,
                             exec::KernelOp kernel, StringRef name) {
  SmallVector<Type> types(1 + kernel.getNumBuffers(), builder.getPointerType());
  bool isCheck = !kernel.getOutput();
  types.append(kernel.getParameters().size() + isCheck, builder.getI64Type());
  auto function =
      builder.make<FuncOp>(name, builder.getFunctionType(types, {}));
  builder.setInsertionPointToEnd(function.addEntryBlock());
  return function;
}

Frame::Frame(exec::KernelOp kernel, StringRef name)
    : kernel(kernel), builder(kernel.getLoc(), {.hasFloat64 = false}),
      function(createFunction(builder, kernel, name)), nest(builder) {
  unsigned next = 1 + kernel.getNumBuffers();
  for (Size parameter : kernel.getParameters())
    nest.bindSymbol(parameter,
                    {builder, function->getArgument(next++), DType::Int64});
}

mlir::OwningOpRef<FuncOp> Frame::finish() {
  builder.make<mlir::func::ReturnOp>();
  kernel.setTasks(tasks);
  kernel.setWork(0);
  return std::move(function);
}

Val Frame::call(StringRef name, DType result, ValueRange arguments) {
  auto op = builder.make<mlir::func::CallOp>(name, builder.getValType(result),
                                             arguments);
  return {builder, op.getResult(0), result};
}

void Frame::parallel(Size count, Size, function_ref<void(Size)> body) {
  constexpr int64_t mostItems = int64_t(1) << 40;
  Size item = nest.bind(
      call("get_global_id", DType::Int64, builder.integer(0).get()), mostItems);
  // These work-items come after those that the kernel has so far.
  nest.within(item - tasks, count, body);
  tasks = tasks + count;
}

void Frame::fail(Val firstDetail, Val secondDetail) {
  Value status = function->getArgument(0),
        site = function->getArguments().back();
  builder.make<mlir::func::CallOp>(
      "fail", mlir::TypeRange(),
      ValueRange{status, site, firstDetail.get(), secondDetail.get()});
}

Val Frame::callMath(prim::UnaryKind kind, Val x) {
  return call(kind == prim::UnaryKind::Round ? "rint" : stringifyEnum(kind),
              x.getDType(), x.get());
}

Val Frame::callMath(prim::BinaryKind kind, Val lhs, Val rhs) {
  return call(kind == prim::BinaryKind::Pow ? "pow" : "fmod", lhs.getDType(),
              {lhs.get(), rhs.get()});
}
