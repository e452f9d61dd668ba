//===- Simulation.cpp - Kernels as code for the simulator -----------------===//

#include "Intrinsics.h"
#include "Serialization.h"
#include "SharedTile.h"
#include "braze/Codegen/NativeCode.h"
#include "braze/Runtime/ABI.h"
#include "braze/Runtime/SimABI.h"

#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/MDBuilder.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/ReplaceConstant.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"

using namespace braze;
using namespace braze::cuda;

namespace {

/// Moves an entry's body into a function of a `BrazeSimThread`, checks each of
/// its accesses, and exports it as a `BrazeSimKernel`.
class Simulation {
public:
  explicit Simulation(llvm::Function &entry);

  void convert();

private:
  /// What an address may be derived from.
  struct Buffer {
    int64_t parameter;
    llvm::Value *start, *limit;
  };

  void bindParameters();
  void bindSharedMemory();
  void countFloatInstructions(llvm::BasicBlock &block);
  void checkAccess(llvm::Instruction *instruction, llvm::Value *address,
                   llvm::Value *bytes, llvm::Align alignment, bool writes);
  void checkAccess(llvm::Instruction *instruction);
  void emulateCopy(llvm::CallInst *call);
  llvm::Value *emulateLoadMatrices(llvm::CallInst *call, bool transposes);
  void emulate(llvm::CallInst *call);
  /// Passes `operands` through the thread's words.
  void callCollective(BrazeSimCollective kind,
                      ArrayRef<llvm::Value *> operands);
  llvm::CallInst *callService(size_t offset,
                              SmallVector<llvm::Value *> arguments);
  void exportKernel();

  llvm::Value *at(llvm::Value *base, size_t offset) {
    return builder.CreateConstGEP1_64(builder.getInt8Ty(), base, offset);
  }
  llvm::Value *loadPointer(size_t offset) {
    return builder.CreateLoad(builder.getPtrTy(), at(thread, offset));
  }
  llvm::Value *loadNumber(size_t offset) {
    return builder.CreateLoad(builder.getInt64Ty(), at(thread, offset));
  }
  llvm::Value *getWord(size_t index) {
    return at(thread,
              offsetof(BrazeSimThread, words) + index * sizeof(uint32_t));
  }

  llvm::Function &entry;
  llvm::Module &module;
  llvm::IRBuilder<> builder;
  llvm::Function *body;
  llvm::Value *thread, *isCounted = nullptr;
  DenseMap<const llvm::Value *, Buffer> buffers;
  int64_t sharedBytes = 0, sites = 0;
};

} // namespace

Simulation::Simulation(llvm::Function &entry)
    : entry(entry), module(*entry.getParent()), builder(entry.getContext()),
      body(llvm::Function::Create(
          llvm::FunctionType::get(builder.getVoidTy(), builder.getPtrTy(),
                                  false),
          llvm::Function::InternalLinkage, "run", module)),
      thread(body->getArg(0)) {}

void Simulation::bindParameters() {
  llvm::Value *words = loadPointer(offsetof(BrazeSimThread, parameters)),
              *limits = loadPointer(offsetof(BrazeSimThread, limits));
  for (llvm::Argument &parameter : entry.args()) {
    size_t offset = parameter.getArgNo() * sizeof(int64_t);
    llvm::Value *value =
        builder.CreateLoad(parameter.getType(), at(words, offset));
    parameter.replaceAllUsesWith(value);
    if (!parameter.getType()->isPointerTy())
      continue;
    llvm::Value *limit =
        builder.CreateLoad(builder.getInt64Ty(), at(limits, offset));
    if (uint64_t bytes = parameter.getDereferenceableBytes())
      limit = builder.CreateBinaryIntrinsic(llvm::Intrinsic::smin, limit,
                                            builder.getInt64(bytes));
    buffers[value] = {parameter.getArgNo(), value, limit};
  }
}

void Simulation::bindSharedMemory() {
  // Dynamic shared memory is an external declaration, and comes after the
  // kernel's static arrays.
  SmallVector<llvm::GlobalVariable *> arrays;
  for (bool isDeclared : {false, true})
    for (llvm::GlobalVariable &global : module.globals())
      if (global.getAddressSpace() == nvvm::sharedAddressSpace &&
          global.isDeclaration() == isDeclared)
        arrays.push_back(&global);
  for (llvm::GlobalVariable &global : llvm::make_pointee_range(arrays)) {
    uint64_t bytes =
        module.getDataLayout().getTypeAllocSize(global.getValueType());
    // Frozen, so that each array is an object of its own to
    // `getUnderlyingObject`.
    llvm::Value *start = builder.CreateFreeze(
        at(loadPointer(offsetof(BrazeSimThread, shared)), sharedBytes));
    llvm::Value *limit = builder.getInt64(bytes);
    if (global.isDeclaration())
      limit = loadNumber(offsetof(BrazeSimThread, launchSharedBytes));
    buffers[start] = {-1, start, limit};
    sharedBytes += int64_t(llvm::alignTo(bytes, brazeDeviceAlignment));
    llvm::convertUsersOfConstantsToInstructions({&global});
    for (llvm::User *cast : llvm::make_early_inc_range(global.users())) {
      cast->replaceAllUsesWith(start);
      llvm::cast<llvm::Instruction>(cast)->eraseFromParent();
    }
    global.eraseFromParent();
  }
}

llvm::CallInst *Simulation::callService(size_t offset,
                                        SmallVector<llvm::Value *> arguments) {
  arguments.insert(arguments.begin(), thread);
  auto types = llvm::map_to_vector(
      arguments, [](llvm::Value *argument) { return argument->getType(); });
  llvm::Value *service = builder.CreateLoad(
      builder.getPtrTy(),
      at(loadPointer(offsetof(BrazeSimThread, services)), offset));
  return builder.CreateCall(
      llvm::FunctionType::get(builder.getVoidTy(), types, false), service,
      arguments);
}

void Simulation::countFloatInstructions(llvm::BasicBlock &block) {
  int64_t count = 0;
  for (llvm::Instruction &each : block) {
    if (!isa<llvm::BinaryOperator, llvm::IntrinsicInst>(each) ||
        !each.getType()->isFPOrFPVectorTy())
      continue;
    auto *vector = dyn_cast<llvm::FixedVectorType>(each.getType());
    count += vector ? vector->getNumElements() : 1;
  }
  if (!count)
    return;
  constexpr size_t offset = offsetof(BrazeSimThread, floatInstructions);
  builder.SetInsertPoint(block.getTerminator());
  builder.CreateStore(
      builder.CreateAdd(loadNumber(offset), builder.getInt64(count)),
      at(thread, offset));
}

void Simulation::checkAccess(llvm::Instruction *instruction,
                             llvm::Value *address, llvm::Value *bytes,
                             llvm::Align alignment, bool writes) {
  // An address that derives from no known buffer is on the thread's own stack.
  auto found =
      buffers.find(llvm::getUnderlyingObject(address, /*MaxLookup=*/0));
  if (found == buffers.end())
    return;
  auto [parameter, start, limit] = found->second;
  builder.SetInsertPoint(instruction);
  llvm::Value *offset =
      builder.CreatePtrDiff(builder.getInt8Ty(), address, start);
  llvm::Value *positions = builder.CreateBinaryIntrinsic(
      llvm::Intrinsic::usub_sat, builder.CreateAdd(limit, builder.getInt64(1)),
      bytes);
  llvm::Value *place = builder.CreatePtrToInt(address, builder.getInt64Ty());
  llvm::Value *isBad = builder.CreateAnd(
      builder.CreateIsNotNull(bytes),
      builder.CreateOr(builder.CreateICmpUGE(offset, positions),
                       builder.CreateIsNotNull(
                           builder.CreateAnd(place, alignment.value() - 1))));
  builder.SetInsertPoint(llvm::SplitBlockAndInsertIfThen(
      builder.CreateOr(isBad, isCounted), instruction, /*Unreachable=*/false,
      llvm::MDBuilder(module.getContext()).createUnlikelyBranchWeights()));

  llvm::Constant *fields = llvm::ConstantStruct::getAnon(
      {builder.getInt64(parameter), builder.getInt64(alignment.value()),
       builder.getInt64(writes)});
  auto *access =
      new llvm::GlobalVariable(module, fields->getType(), /*isConstant=*/true,
                               llvm::GlobalValue::PrivateLinkage, fields);
  callService(offsetof(BrazeSimServices, inspect),
              {access, place, offset, bytes, limit});
}

/// Takes a load, a store or an atomic.
void Simulation::checkAccess(llvm::Instruction *instruction) {
  auto check = [&](auto *access, llvm::Value *moved) {
    checkAccess(access, access->getPointerOperand(),
                builder.getInt64(
                    module.getDataLayout().getTypeStoreSize(moved->getType())),
                access->getAlign(), !isa<llvm::LoadInst>(access));
  };
  TypeSwitch<llvm::Instruction *>(instruction)
      .Case([&](llvm::LoadInst *load) { check(load, load); })
      .Case([&](llvm::StoreInst *store) {
        check(store, store->getValueOperand());
      })
      .Case<llvm::AtomicRMWInst, llvm::AtomicCmpXchgInst>([&](auto *atomic) {
        atomic->setSyncScopeID(llvm::SyncScope::System);
        check(atomic, atomic->getOperand(1));
      });
}

/// An intrinsic's pointer is a generic one, cast to an address space.
static llvm::Value *getGenericPointer(llvm::CallInst *call, unsigned operand) {
  return cast<llvm::AddrSpaceCastInst>(call->getArgOperand(operand))
      ->getPointerOperand();
}

void Simulation::emulateCopy(llvm::CallInst *call) {
  llvm::Value *target = getGenericPointer(call, 0),
              *source = getGenericPointer(call, 1),
              *bytes = builder.CreateZExt(call->getArgOperand(2),
                                          builder.getInt64Ty());
  checkAccess(call, target, builder.getInt64(pieceBytes),
              llvm::Align(pieceBytes), /*writes=*/true);
  checkAccess(call, source, bytes, llvm::Align(pieceBytes), /*writes=*/false);
  builder.SetInsertPoint(call);
  callService(offsetof(BrazeSimServices, startCopy), {target, source, bytes});
}

llvm::Value *Simulation::emulateLoadMatrices(llvm::CallInst *call,
                                             bool transposes) {
  llvm::Value *row = getGenericPointer(call, 0);
  checkAccess(call, row, builder.getInt64(pieceBytes), llvm::Align(pieceBytes),
              /*writes=*/false);
  builder.SetInsertPoint(call);
  llvm::Value *offset = builder.CreatePtrDiff(
      builder.getInt8Ty(), row, loadPointer(offsetof(BrazeSimThread, shared)));
  callCollective(transposes ? BrazeSimCollective::LoadMatricesTransposed
                            : BrazeSimCollective::LoadMatrices,
                 builder.CreateTrunc(offset, builder.getInt32Ty()));
  return builder.CreateLoad(call->getType(), getWord(0));
}

/// The host has no instruction for this, and no library to call.
static void emulateRoundingToBFloat16(llvm::FPTruncInst *rounding) {
  llvm::IRBuilder<> builder(rounding);
  llvm::Value *x = rounding->getOperand(0);
  llvm::Type *words = x->getType()->getWithNewType(builder.getInt32Ty());
  auto constant = [&](uint64_t bits) {
    return llvm::ConstantInt::get(words, bits);
  };
  llvm::Value *bits = builder.CreateBitCast(x, words);
  llvm::Value *isOdd = builder.CreateAnd(builder.CreateLShr(bits, 16), 1);
  llvm::Value *rounded = builder.CreateLShr(
      builder.CreateAdd(bits, builder.CreateAdd(isOdd, constant(0x7fff))), 16);
  rounded = builder.CreateSelect(builder.CreateFCmpUNO(x, x), constant(0x7fff),
                                 rounded);
  // Even a cast to bfloat16 would have the host's code generator round again.
  rounded = builder.CreateTrunc(rounded, words->getWithNewBitWidth(16));
  for (llvm::User *user : rounding->users())
    cast<llvm::BitCastInst>(user)->replaceAllUsesWith(
        builder.CreateBitCast(rounded, user->getType()));
}

void Simulation::callCollective(BrazeSimCollective kind,
                                ArrayRef<llvm::Value *> operands) {
  for (auto [i, operand] : llvm::enumerate(operands))
    builder.CreateStore(operand, getWord(i));
  callService(offsetof(BrazeSimServices, collective),
              {builder.getInt64(sites++), builder.getInt64(int64_t(kind))});
}

void Simulation::emulate(llvm::CallInst *call) {
  StringRef name = call->getCalledFunction()->getName();
  SmallVector<llvm::Value *> operands(call->args());
  builder.SetInsertPoint(call);
  llvm::Value *result = nullptr;
  if (name == nvvm::thread || name == nvvm::block) {
    result = builder.CreateLoad(
        call->getType(),
        at(thread, name == nvvm::thread ? offsetof(BrazeSimThread, thread)
                                        : offsetof(BrazeSimThread, block)));
  } else if (name == nvvm::barrier) {
    callService(offsetof(BrazeSimServices, barrier),
                {builder.getInt64(sites++)});
  } else if (name == nvvm::shuffle) {
    callCollective(BrazeSimCollective::Shuffle, ArrayRef(operands).slice(1, 2));
    result = builder.CreateLoad(call->getType(), getWord(0));
  } else if (name == nvvm::mmaFloat16 || name == nvvm::mmaBFloat16 ||
             name == nvvm::mmaTensorFloat32) {
    auto onHalves = name == nvvm::mmaFloat16 ? BrazeSimCollective::MmaFloat16
                                             : BrazeSimCollective::MmaBFloat16;
    callCollective(name == nvvm::mmaTensorFloat32
                       ? BrazeSimCollective::MmaTensorFloat32
                       : onHalves,
                   operands);
    result = builder.CreateLoad(
        call->getType(),
        getWord(operands.size() - call->getType()->getStructNumElements()));
  } else if (name == nvvm::loadMatrices ||
             name == nvvm::loadMatricesTransposed) {
    result = emulateLoadMatrices(call, name == nvvm::loadMatricesTransposed);
  } else if (name == nvvm::startCopy) {
    emulateCopy(call);
  } else if (name == nvvm::commitCopies) {
    callService(offsetof(BrazeSimServices, commitCopies), {});
  } else if (name == nvvm::waitForCopies) {
    callService(offsetof(BrazeSimServices, waitForCopies),
                {builder.CreateZExt(operands[0], builder.getInt64Ty())});
  } else if (name == nvvm::exp2) {
    builder.CreateStore(operands[0], getWord(0));
    callService(offsetof(BrazeSimServices, exp2), {});
    result = builder.CreateLoad(call->getType(), getWord(0));
  } else {
    return;
  }
  if (result)
    call->replaceAllUsesWith(result);
  call->eraseFromParent();
}

void Simulation::exportKernel() {
  llvm::Constant *fields = llvm::ConstantStruct::getAnon(
      {body, builder.getInt64(entry.arg_size()), builder.getInt64(sharedBytes),
       builder.getInt64(brazeBlockThreads), builder.getInt64(sites > 0)});
  std::string name = entry.getName().str();
  entry.eraseFromParent();
  auto *kernel = llvm::cast<llvm::GlobalVariable>(
      module.getOrInsertGlobal(name, fields->getType()));
  kernel->setInitializer(fields);
  kernel->setConstant(true);
}

void Simulation::convert() {
  body->splice(body->end(), &entry);
  llvm::BasicBlock *first = &body->getEntryBlock();
  builder.SetInsertPoint(
      llvm::BasicBlock::Create(module.getContext(), "", body, first));
  bindParameters();
  bindSharedMemory();
  isCounted =
      builder.CreateIsNotNull(loadNumber(offsetof(BrazeSimThread, isCounted)));
  builder.CreateBr(first);

  for (llvm::BasicBlock &block : *body)
    countFloatInstructions(block);
  for (llvm::Instruction *instruction :
       llvm::to_vector(llvm::make_pointer_range(llvm::instructions(body)))) {
    auto *rounding = dyn_cast<llvm::FPTruncInst>(instruction);
    if (auto *call = dyn_cast<llvm::CallInst>(instruction))
      emulate(call);
    else if (rounding && rounding->getType()->getScalarType()->isBFloatTy())
      emulateRoundingToBFloat16(rounding);
    else
      checkAccess(instruction);
  }
  exportKernel();
}

FailureOr<std::string> cuda::compileForSimulator(ModuleOp device) {
  // A GPU fuses multiply-adds, and the results should be the same.
  FailureOr<std::string> object = codegen::compileNative(
      device, llvm::to_vector(device.getOps<ModuleOp>()), {"x86-64-v3"},
      codegen::CodeFormat::Binary, [](llvm::Module &module) {
        auto entry = llvm::find_if(module, [](llvm::Function &function) {
          return !function.isDeclaration() && !function.hasLocalLinkage();
        });
        Simulation(*entry).convert();
      });
  if (failed(object))
    return failure();
  uint64_t bytes = object->size();
  return std::string(reinterpret_cast<const char *>(&bytes), sizeof(bytes)) +
         *object;
}
