//===- PrimToLinalg.cpp - Functions, checks and control flow, upstream ----===//

#include "Tensors.h"
#include "braze/Conversion/Passes.h"
#include "braze/Support/Diagnostics.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace braze {
#define GEN_PASS_DEF_CONVERTPRIMTOLINALGPASS
#include "braze/Conversion/Passes.h.inc"
} // namespace braze

using namespace braze;
using namespace braze::prim;
namespace arith = mlir::arith;
namespace scf = mlir::scf;
using mlir::func::FuncOp;

namespace {
class FunctionConverter {
public:
  explicit FunctionConverter(FuncOp function)
      : function(function), builder(function.getLoc(), function.getContext()) {}
  LogicalResult run();

private:
  void convertBlock(Block &block);
  void convertIf(IfOp op);
  void convertLoop(LoopOp op);
  Value isAbove(Size size, int64_t bound) {
    return builder.make<arith::CmpIOp>(arith::CmpIPredicate::sgt,
                                       builder.evaluate(size),
                                       builder.evaluate(bound));
  }

  // Each control-flow edge of `op` carries its tensors, and then the values of
  // the size symbols that it binds.
  SmallVector<Type> getEdgeTypes(Operation *op);
  SmallVector<Value> leave(Operation *op, ValueRange tensors,
                           ArrayRef<Size> sizes);
  void arrive(Operation *op, ValueRange tensors, ValueRange edge);
  void convertRegion(mlir::Region &region);

  FuncOp function;
  upstream::TensorBuilder builder;
  LogicalResult status = success();
};
} // namespace

SmallVector<Type> FunctionConverter::getEdgeTypes(Operation *op) {
  SmallVector<Type> types;
  for (Value result : op->getResults())
    types.push_back(builder.getTensorType(typeOf(result)));
  types.append(getBoundSymbols(op).size(), builder.getIndexType());
  return types;
}

SmallVector<Value> FunctionConverter::leave(Operation *op, ValueRange tensors,
                                            ArrayRef<Size> sizes) {
  SmallVector<Value> edge;
  for (auto [tensor, result] : llvm::zip(tensors, op->getResults()))
    edge.push_back(
        builder.castTo(builder.tensors.lookup(tensor), typeOf(result)));
  for (Size size : sizes)
    edge.push_back(builder.evaluate(size));
  return edge;
}

void FunctionConverter::arrive(Operation *op, ValueRange tensors,
                               ValueRange edge) {
  builder.tensors.map(tensors, edge);
  for (auto [symbol, size] :
       llvm::zip(getBoundSymbols(op), edge.drop_front(op->getNumResults())))
    builder.symbols[symbol.getAtom()] = size;
}

void FunctionConverter::convertRegion(mlir::Region &region) {
  convertBlock(region.front());
  auto yield = cast<YieldOp>(region.front().getTerminator());
  builder.make<scf::YieldOp>(
      leave(region.getParentOp(), yield.getValues(), yield.getSizesOrNone()));
}

void FunctionConverter::convertIf(IfOp op) {
  auto branch =
      builder.make<scf::IfOp>(getEdgeTypes(op), isAbove(op.getCondition(), 0),
                              /*addThenBlock=*/false, /*addElseBlock=*/false);
  for (unsigned side : {0, 1})
    builder.within(branch->getRegion(side), {},
                   [&](ValueRange) { convertRegion(op->getRegion(side)); });
  arrive(op, op.getResults(), branch.getResults());
}

void FunctionConverter::convertLoop(LoopOp op) {
  SmallVector<Type> types = getEdgeTypes(op);
  auto loop = builder.make<scf::WhileOp>(
      types, leave(op, op.getInitials(), op.getStarts()));
  builder.within(loop.getBefore(), types, [&](ValueRange edge) {
    arrive(op, {}, edge);
    builder.make<scf::ConditionOp>(isAbove(op.getCondition(), 0), edge);
  });
  builder.within(loop.getAfter(), types, [&](ValueRange edge) {
    arrive(op, op.getBody().getArguments(), edge);
    convertRegion(op.getBody());
  });
  arrive(op, op.getResults(), loop.getResults());
}

void FunctionConverter::convertBlock(Block &block) {
  for (Operation &operation : block.without_terminator()) {
    builder.setLoc(operation.getLoc());
    TypeSwitch<Operation *>(&operation)
        .Case([&](IfOp op) { convertIf(op); })
        .Case([&](LoopOp op) { convertLoop(op); })
        .Case([&](RequireOp op) {
          builder.make<mlir::cf::AssertOp>(isAbove(op.getNonNegative(), -1),
                                           op.getMessage());
        })
        .Case([&](AssertOp op) {
          builder.make<mlir::cf::AssertOp>(
              builder.holdsEverywhere(op.getCondition()), op.getMessage());
        })
        .Case([&](ToSizeOp op) {
          Value number = builder.make<mlir::tensor::ExtractOp>(
              builder.tensors.lookup(op.getInput()), ValueRange());
          builder.symbols[op.getSymbol().getAtom()] =
              builder.make<arith::IndexCastOp>(builder.getIndexType(), number);
        })
        .Default([&](Operation *op) {
          Value result = builder.convertOp(op);
          if (!result) {
            emitProblem(op->getLoc(), Problem::Kind::Unsupported,
                        op->getName().getStringRef(),
                        "it has no form in upstream dialects");
            status = failure();
            // A placeholder lets the conversion go on, and report other
            // unsupported ops.
            result = builder
                         .make<mlir::UnrealizedConversionCastOp>(
                             builder.getTensorType(typeOf(op->getResult(0))),
                             ValueRange())
                         .getResult(0);
          }
          builder.tensors.map(op->getResult(0), result);
        });
  }
}

/// Other tools should see no attribute of a dialect that they lack.
static mlir::ArrayAttr renameAttributes(mlir::ArrayAttr dictionaries) {
  if (!dictionaries)
    return {};
  mlir::AttrTypeReplacer replacer;
  replacer.addReplacement([](mlir::DictionaryAttr dictionary) {
    mlir::NamedAttrList renamed;
    for (mlir::NamedAttribute entry : dictionary)
      renamed.set(("model." + entry.getName().strref().split('.').second).str(),
                  entry.getValue());
    return std::pair<Attribute, mlir::WalkResult>(
        renamed.getDictionary(dictionary.getContext()),
        mlir::WalkResult::skip());
  });
  return cast<mlir::ArrayAttr>(replacer.replace(dictionaries));
}

LogicalResult FunctionConverter::run() {
  auto body = std::make_unique<Block>();
  builder.setInsertionPointToEnd(body.get());
  for (Value argument : function.getArguments()) {
    Value tensor = body->addArgument(builder.getTensorType(typeOf(argument)),
                                     argument.getLoc());
    builder.tensors.map(argument, tensor);
    for (auto [axis, size] : llvm::enumerate(shapeOf(argument))) {
      if (size.isConstant())
        continue;
      Value actual = builder.make<mlir::tensor::DimOp>(tensor, int64_t(axis));
      auto [known, isNew] = builder.symbols.try_emplace(size.getAtom(), actual);
      if (!isNew)
        builder.make<mlir::cf::AssertOp>(
            builder.make<arith::CmpIOp>(arith::CmpIPredicate::eq, known->second,
                                        actual),
            "the sizes named " + size.str() + " differ");
    }
  }
  convertBlock(function.front());
  auto results =
      llvm::map_to_vector(function.front().getTerminator()->getOperands(),
                          [&](Value x) { return builder.tensors.lookup(x); });
  builder.make<mlir::func::ReturnOp>(results);

  function.setType(builder.getFunctionType(body->getArgumentTypes(),
                                           ValueRange(results).getTypes()));
  function.eraseBody();
  function.getBody().push_back(body.release());
  function->setDiscardableAttrs(ArrayRef<mlir::NamedAttribute>());
  function.setArgAttrsAttr(renameAttributes(function.getArgAttrsAttr()));
  function.setResAttrsAttr(renameAttributes(function.getResAttrsAttr()));
  return status;
}

namespace {
struct ConvertPrimToLinalgPass
    : braze::impl::ConvertPrimToLinalgPassBase<ConvertPrimToLinalgPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<FuncOp>())
      if (failed(FunctionConverter(function).run()))
        signalPassFailure();
  }
};
} // namespace
