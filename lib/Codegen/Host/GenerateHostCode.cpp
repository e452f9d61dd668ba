//===- GenerateHostCode.cpp - Native code that drives a device ------------===//

#include "KernelCost.h"
#include "braze/Codegen/CodeBuilder.h"
#include "braze/Codegen/HostCode.h"
#include "braze/Codegen/Passes.h"
#include "braze/Dialect/Exec/IR/Exec.h"
#include "braze/Runtime/ABI.h"
#include "braze/Support/SizeTable.h"
#include "braze/Support/SourceSite.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/StringMap.h"

namespace braze::codegen {
#define GEN_PASS_DEF_GENERATEHOSTCODEPASS
#include "braze/Codegen/Passes.h.inc"
} // namespace braze::codegen

using namespace braze;
using namespace braze::codegen;

namespace {
/// What the functions of one host module share.
struct HostModule {
  struct Kernel {
    exec::KernelOp op;
    int64_t number;
    KernelCost cost;
  };

  int64_t addSite(prim::Blame blame, StringRef message, Location loc) {
    mlir::Builder builder(module.getContext());
    sites.push_back(builder.getArrayAttr(
        {builder.getBoolAttr(blame == prim::Blame::Input),
         builder.getStringAttr(message),
         builder.getStringAttr(SourceSite::fromLocation(loc).str())}));
    return std::ssize(sites) - 1;
  }

  ModuleOp module;
  llvm::StringMap<Kernel> kernels;
  SmallVector<Attribute> sites, launches;
  unsigned tables = 0;
};

/// A number that is `slots[slot] + offset` at run time. Slot 0 holds 0.
struct Word {
  int64_t slot, offset;
};

class EntryGenerator {
public:
  EntryGenerator(HostModule &host, mlir::func::FuncOp source)
      : host(host), source(source), builder(source.getLoc()) {}

  LogicalResult generate();

private:
  LogicalResult generateBlock(Block &block);
  LogicalResult generateOp(Operation *op);
  LogicalResult addLaunch(exec::LaunchOp op);
  void addRow(int64_t kernel, StringRef name, StringRef fusedOps,
              SmallVector<Word> words, Word operations, Word bytes);
  void generateCallOut(exec::CallOutOp op);
  LogicalResult generateIf(prim::IfOp op);
  LogicalResult generateLoop(prim::LoopOp op);
  /// Runs `build` with `symbols` bound, and then forgets what it computed.
  Vals inScope(ArrayRef<Size> symbols, ArrayRef<Val> values,
               function_ref<Vals()> build);
  /// Returns the sizes that the region yields.
  Vals generateRegion(mlir::Region &region, LogicalResult &result);
  void bind(ArrayRef<Size> symbols, ArrayRef<Val> values);
  Vals evaluateAll(ArrayRef<Size> all);
  /// Emits the pending launches as one table.
  void flush();
  /// Calls a service, in order with the launches.
  Val callService(size_t offset, SmallVector<Value> arguments,
                  std::optional<DType> result = std::nullopt);

  Val evaluate(Size size);
  Val evaluate(Word word);
  Word store(Val value);
  Word toWord(Size size);

  HostModule &host;
  mlir::func::FuncOp source;
  CodeBuilder builder;
  Value call, slots;
  Word weights{};
  int64_t slotCount = 0;
  DenseMap<Value, Word> buffers;
  /// The sizes computed so far that are in scope.
  std::vector<std::pair<Size, Val>> sizes;
  DenseMap<Value, Word> stored;
  SmallVector<int64_t> table;
  int64_t rows = 0;
  /// The service that runs the table.
  size_t launcher = offsetof(BrazeServices, launch);
};
} // namespace

Val EntryGenerator::evaluate(Size size) {
  if (size.isConstant())
    return builder.integer(size.getValue());
  for (auto [known, value] : sizes)
    if (known == size)
      return value;

  Val none = builder.integer(0, DType::Bool), overflow = none;
  Val value = builder.computeSize(
      size, [&](Size part) { return evaluate(part); },
      [](const Size::Atom *) { return Val(); }, &overflow);
  if (overflow.get() != none.get()) {
    builder.when(overflow, [&] {
      int64_t site = host.addSite(prim::Blame::Execution,
                                  "a size overflows 64 bits", builder.getLoc());
      Value negative = builder.integer(-1).get();
      builder.callService(
          call, offsetof(BrazeServices, require),
          {call, negative, builder.integer(site).get(), negative, negative});
    });
  }
  return sizes.emplace_back(size, value).second;
}

Val EntryGenerator::evaluate(Word word) {
  return builder.load(builder.advance(slots, DType::Int64, word.slot),
                      DType::Int64) +
         builder.integer(word.offset);
}

Word EntryGenerator::store(Val value) {
  auto [entry, isNew] = stored.try_emplace(value.get(), Word{slotCount, 0});
  if (isNew) {
    builder.store(builder.advance(slots, DType::Int64, entry->second.slot),
                  value);
    ++slotCount;
  }
  return entry->second;
}

Word EntryGenerator::toWord(Size size) {
  Size variable = size - size.getConstantTerm();
  return {variable == 0 ? 0 : store(evaluate(variable)).slot,
          size.getConstantTerm()};
}

void EntryGenerator::flush() {
  if (!rows)
    return;
  mlir::LLVM::GlobalOp global;
  {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(host.module.getBody());
    global = builder.make<mlir::LLVM::GlobalOp>(
        mlir::LLVM::LLVMArrayType::get(builder.getI64Type(), table.size()),
        /*isConstant=*/true, mlir::LLVM::Linkage::Private,
        "launches_" + std::to_string(host.tables++),
        builder.getI64TensorAttr(table));
  }
  Value address = builder.make<mlir::LLVM::AddressOfOp>(global);
  builder.callService(call, launcher,
                      {call, address, builder.integer(rows).get(), slots});
  table.clear();
  rows = 0;
}

Val EntryGenerator::callService(size_t offset, SmallVector<Value> arguments,
                                std::optional<DType> result) {
  flush();
  arguments.insert(arguments.begin(), call);
  return builder.callService(call, offset, arguments, result);
}

LogicalResult EntryGenerator::addLaunch(exec::LaunchOp op) {
  auto [kernel, number, cost] = host.kernels.at(op.getKernel());
  std::optional<Size> tasks = kernel.getTasks(), work = kernel.getWork();
  if (!tasks || !work)
    return kernel.emitOpError("has no code yet");
  // The kernel's costs multiply its sizes, and a product of long sums has very
  // many terms. A long sum is therefore replaced by a new symbol.
  constexpr size_t mostTerms = 8;
  Shape given(op.getSizes());
  for (Size &size : given) {
    if (size.getTerms().size() > mostTerms) {
      Val value = evaluate(size);
      size = size.getTable()->getInteger("(" + size.str() + ")");
      bind(size, value);
    }
  }
  auto forThisLaunch = [&](Size size) {
    return toWord(prim::substitute(size, kernel.getParameters(), given));
  };

  SmallVector<Word> words{forThisLaunch(*tasks), forThisLaunch(*work)};
  for (Value buffer : op.getArguments())
    words.push_back(buffers.at(buffer));
  for (Size size : op.getSizes())
    words.push_back(toWord(size));
  if (std::optional<prim::Blame> blame = op.getBlame())
    words.push_back(
        {0, host.addSite(*blame, op.getMessage().value_or(""), op.getLoc())});
  Word operations = forThisLaunch(cost.operations);
  addRow(number, op.getKernel(), cost.fusedOps, words, operations,
         forThisLaunch(cost.bytes));
  return success();
}

void EntryGenerator::addRow(int64_t kernel, StringRef name, StringRef fusedOps,
                            SmallVector<Word> words, Word operations,
                            Word bytes) {
  words.append({{0, std::ssize(host.launches)}, operations, bytes});
  host.launches.push_back(builder.getStrArrayAttr(
      {name, SourceSite::fromLocation(builder.getLoc()).str(), fusedOps}));
  table.append({kernel, std::ssize(words) - 2});
  for (auto [slot, offset] : words)
    table.append({slot, offset});
  ++rows;
}

Vals EntryGenerator::evaluateAll(ArrayRef<Size> all) {
  Vals values;
  for (Size size : all)
    values.push_back(evaluate(size));
  return values;
}

void EntryGenerator::bind(ArrayRef<Size> symbols, ArrayRef<Val> values) {
  for (auto [symbol, value] : llvm::zip(symbols, values))
    sizes.emplace_back(symbol, value);
}

Vals EntryGenerator::inScope(ArrayRef<Size> symbols, ArrayRef<Val> values,
                             function_ref<Vals()> build) {
  size_t outerSizes = sizes.size();
  auto outerStored = stored;
  bind(symbols, values);
  Vals results = build();
  sizes.resize(outerSizes);
  stored = std::move(outerStored);
  return results;
}

Vals EntryGenerator::generateRegion(mlir::Region &region,
                                    LogicalResult &result) {
  if (failed(generateBlock(region.front())))
    result = failure();
  auto yield = cast<prim::YieldOp>(region.front().getTerminator());
  Shape yielded = yield.getSizesOrNone();
  return evaluateAll(succeeded(result) ? yielded : Shape(yielded.size(), 0));
}

void EntryGenerator::generateCallOut(exec::CallOutOp op) {
  Vals words;
  for (auto [buffer, type] :
       llvm::zip(op.getBuffers(),
                 op.getTensors().getAsValueRange<mlir::TypeAttr>())) {
    auto tensor = cast<prim::TensorType>(type);
    words.push_back(evaluate(buffers.at(buffer)));
    words.append(evaluateAll(join(
        {int64_t(tensor.getDType()), tensor.getRank()}, tensor.getShape())));
  }
  Value table = builder.allocateLocal(DType::Int64, std::ssize(words));
  for (auto [i, word] : llvm::enumerate(words))
    builder.store(builder.advance(table, DType::Int64, int64_t(i)), word);
  callService(offsetof(BrazeServices, callOut),
              {builder.integer(int64_t(op.getKey())).get(), table,
               builder.integer(int64_t(op.getBuffers().size())).get()});
}

LogicalResult EntryGenerator::generateIf(prim::IfOp op) {
  flush();
  LogicalResult result = success();
  Vals values = builder.branch(
      evaluate(op.getCondition()) > 0, op.getSymbols().size(), [&](bool side) {
        return inScope({}, {}, [&] {
          return generateRegion(op->getRegion(side ? 0 : 1), result);
        });
      });
  bind(op.getSymbols(), values);
  return result;
}

LogicalResult EntryGenerator::generateLoop(prim::LoopOp op) {
  flush();
  LogicalResult result = success();
  Vals values = builder.loopWhile(
      evaluateAll(op.getStarts()),
      [&](const Vals &carried) {
        Val condition = inScope(op.getSymbols(), carried, [&] {
                          return evaluateAll(op.getCondition());
                        }).front();
        // After a failure, the condition may be anything.
        Value flag =
            builder.advance(call, DType::Int8, offsetof(BrazeCall, failed));
        return (condition > 0) & eq(builder.load(flag, DType::Int64), 0);
      },
      [&](const Vals &carried) {
        // An empty launch runs the caller's poll callback, even in a loop that
        // has no kernel.
        callService(offsetof(BrazeServices, launch),
                    {slots, builder.integer(0).get(), slots});
        return inScope(op.getSymbols(), carried,
                       [&] { return generateRegion(op.getBody(), result); });
      });
  bind(op.getSymbols(), values);
  return result;
}

LogicalResult EntryGenerator::generateOp(Operation *operation) {
  auto size = [&](Size value) { return evaluate(value).get(); };
  auto address = [&](Value buffer) {
    return evaluate(buffers.at(buffer)).get();
  };
  LogicalResult result = success();
  TypeSwitch<Operation *>(operation)
      .Case([&](exec::WeightsOp op) { buffers[op] = weights; })
      .Case([&](exec::ViewOp op) {
        Word base = buffers.at(op.getBase());
        std::optional<int64_t> offset = op.getOffset().getConstant();
        buffers[op] = offset ? Word{base.slot, base.offset + *offset}
                             : store(evaluate(base) + evaluate(op.getOffset()));
      })
      .Case([&](exec::SegmentOp op) {
        buffers[op] = store(callService(
            offsetof(BrazeServices, reserve),
            {size(int64_t(op.getIndex())), size(op.getBytes())}, DType::Int64));
      })
      .Case([&](exec::ResultOp op) {
        auto type = cast<prim::TensorType>(op.getTensor());
        Value shape = builder.allocateLocal(DType::Int64, type.getRank() + 1);
        for (auto [axis, extent] : llvm::enumerate(type.getDims()))
          builder.store(builder.advance(shape, DType::Int64, int64_t(axis)),
                        evaluate(extent));
        buffers[op] = store(callService(
            offsetof(BrazeServices, allocateResult),
            {size(int64_t(op.getIndex())), size(type.getNumBytes()), shape},
            DType::Int64));
      })
      .Case([&](exec::CopyOp op) {
        Word bytes = toWord(op.getBytes());
        addRow(brazeCopyRow, "copy", "",
               {Word(), Word(), buffers.at(op.getTarget()),
                buffers.at(op.getSource()), bytes},
               Word(), toWord(op.getBytes() * 2));
      })
      .Case([&](exec::ReadOp op) {
        sizes.emplace_back(op.getSymbol(),
                           callService(offsetof(BrazeServices, read),
                                       {address(op.getSource())},
                                       DType::Int64));
      })
      .Case([&](prim::RequireOp op) {
        Shape details = join(op.getDetails().vec(), {0, 0});
        int64_t site =
            host.addSite(op.getBlame(), op.getMessage(), op.getLoc());
        callService(offsetof(BrazeServices, require),
                    {size(op.getNonNegative()), size(site), size(details[0]),
                     size(details[1])});
      })
      .Case([&](exec::CommitOp) {
        flush();
        launcher = offsetof(BrazeServices, launchWrites);
      })
      .Case([&](exec::CallOutOp op) { generateCallOut(op); })
      .Case([&](exec::LaunchOp op) { result = addLaunch(op); })
      .Case([&](prim::IfOp op) { result = generateIf(op); })
      .Case([&](prim::LoopOp op) { result = generateLoop(op); })
      .Default([&](Operation *op) {
        result = op->emitOpError("cannot run on the host");
      });
  return result;
}

LogicalResult EntryGenerator::generateBlock(Block &block) {
  for (Operation &op : block.without_terminator()) {
    builder.setLoc(op.getLoc());
    if (failed(generateOp(&op)))
      return failure();
  }
  flush();
  return success();
}

LogicalResult EntryGenerator::generate() {
  auto tensors = exec::getArgumentTensors(source);
  if (failed(tensors) || failed(prim::verifySymbols(source.front(), *tensors)))
    return failure();

  Type pointer = builder.getPointerType();
  builder.setInsertionPointToEnd(host.module.getBody());
  StringRef name = source.getName();
  name.consume_front(methodPrefix);
  auto entry = builder.make<mlir::func::FuncOp>(
      ("entry_" + name).str(), builder.getFunctionType({pointer, pointer}, {}));
  builder.setInsertionPointToEnd(entry.addEntryBlock());
  call = entry.getArgument(0);
  // A stand-in, until the number of slots is known.
  slots = builder.allocateLocal(DType::Int64, 1);
  store(builder.integer(0));

  // The arguments take the next slots. A loop copies them, since there may be
  // thousands.
  auto nextArgument = [&] { return Word{slotCount++, 0}; };
  weights = nextArgument();
  for (Value buffer : source.getArguments())
    buffers[buffer] = nextArgument();
  llvm::SmallVector<std::pair<Size, Word>> symbols;
  for (prim::TensorType tensor : *tensors)
    for (Size size : tensor.getDims())
      if (!size.isConstant() &&
          !llvm::is_contained(llvm::make_first_range(symbols), size))
        symbols.emplace_back(size, nextArgument());
  builder.loop(builder.integer(1), builder.integer(slotCount), {},
               [&](Val slot, const Vals &) {
                 Value argument = builder.advance(entry.getArgument(1),
                                                  DType::Int64, slot - 1);
                 builder.store(builder.advance(slots, DType::Int64, slot),
                               builder.load(argument, DType::Int64));
                 return Vals();
               });
  for (auto [symbol, word] : symbols) {
    Val value = evaluate(word);
    sizes.emplace_back(symbol, value);
    stored[value.get()] = word;
  }

  if (failed(generateBlock(source.front())))
    return failure();
  builder.make<mlir::func::ReturnOp>();
  slots.replaceAllUsesWith(builder.allocateLocal(DType::Int64, slotCount));
  slots.getDefiningOp()->erase();
  return success();
}

namespace {
struct GenerateHostCodePass
    : codegen::impl::GenerateHostCodePassBase<GenerateHostCodePass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto builder = OpBuilder::atBlockEnd(module.getBody());
    HostModule host{ModuleOp::create(builder, module.getLoc(), hostModuleName)};
    for (auto kernel : module.getOps<exec::KernelOp>())
      host.kernels.try_emplace(
          kernel.getSymName(),
          HostModule::Kernel{kernel, host.kernels.size(), KernelCost(kernel)});

    for (auto function :
         llvm::make_early_inc_range(module.getOps<mlir::func::FuncOp>())) {
      if (failed(EntryGenerator(host, function).generate())) {
        signalPassFailure();
        return;
      }
      function.erase();
    }
    for (auto &kernel : host.kernels)
      kernel.second.op.erase();
    host.module->setAttr(sitesAttrName, builder.getArrayAttr(host.sites));
    host.module->setAttr(launchesAttrName, builder.getArrayAttr(host.launches));
  }
};
} // namespace
