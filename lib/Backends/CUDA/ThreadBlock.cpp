//===- ThreadBlock.cpp - What a block's threads do together ---------------===//

#include "ThreadBlock.h"

#include "Intrinsics.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <numeric>

using namespace braze;
using namespace braze::codegen;
using namespace braze::cuda;
namespace LLVM = mlir::LLVM;

static Val readRegister(CodeBuilder &builder, StringRef name) {
  return Val(builder, builder.callIntrinsic(name, builder.getI32Type(), {}),
             DType::Int32)
      .to(DType::Int64);
}

ThreadBlock::ThreadBlock(LoopNest &nest, mlir::func::FuncOp function)
    : nest(nest), builder(nest.getBuilder()), function(function),
      // The mask tells LLVM the range.
      thread(nest.bind(readRegister(builder, nvvm::thread) & (blockThreads - 1),
                       blockThreads)),
      block(readRegister(builder, nvvm::block)) {}

Value ThreadBlock::allocateShared(int64_t bytes) {
  return declareShared(bytes, /*isExternal=*/false);
}

Value ThreadBlock::allocateAtLaunch(int64_t bytes) {
  launchSharedBytes = bytes;
  return declareShared(0, /*isExternal=*/true);
}

Value ThreadBlock::declareShared(int64_t bytes, bool isExternal) {
  // A copy to shared memory is fastest if it fills a row of the banks.
  constexpr int64_t bankBytes = 128;
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPoint(function);
  auto global = builder.make<LLVM::GlobalOp>(
      LLVM::LLVMArrayType::get(builder.getI8Type(), bytes),
      /*isConstant=*/false,
      isExternal ? LLVM::Linkage::External : LLVM::Linkage::Internal,
      (function.getName() + "_shared_" + Twine(sharedCount++)).str(),
      Attribute(), isExternal ? bankBytes : brazeDeviceAlignment,
      nvvm::sharedAddressSpace);
  builder.setInsertionPointToStart(&function.front());
  return builder.make<LLVM::AddrSpaceCastOp>(
      builder.getPointerType(), builder.make<LLVM::AddressOfOp>(global));
}

void ThreadBlock::barrier() {
  builder.callIntrinsic(nvvm::barrier, {},
                        builder.integer(0, DType::Int32).get());
}

void ThreadBlock::startCopy(Value target, Value source, Val isInside) {
  Val bytes = select(isInside, builder.integer(16, DType::Int32),
                     builder.integer(0, DType::Int32));
  builder.callIntrinsic(
      nvvm::startCopy, {},
      {nvvm::castPointer(builder, target, nvvm::sharedAddressSpace),
       nvvm::castPointer(builder, source, nvvm::globalAddressSpace),
       bytes.get()});
}

void ThreadBlock::commitCopies() {
  builder.callIntrinsic(nvvm::commitCopies, {}, {});
}

void ThreadBlock::waitForCopies(int64_t pending) {
  builder.callIntrinsic(nvvm::waitForCopies, {},
                        builder.integer(pending, DType::Int32).get());
}

void ThreadBlock::forEachInTile(
    const Shape &tile, const Index &origin, const Shape &matrix,
    function_ref<void(const Index &, const Index &)> body) {
  constexpr int64_t vectorLanes = 4;
  int64_t area = product(tile).getValue();
  int64_t lanes =
      mod(matrix[1], vectorLanes) == 0 && area >= blockThreads * vectorLanes
          ? vectorLanes
          : 1;
  auto widen = [&](Size column) { return column * lanes + nest.lane(lanes); };
  // This is a loop, so that a long body is compiled once.
  nest.loop(ceilDiv(area / lanes, blockThreads), [&](Size round) {
    nest.within(round * blockThreads + thread, area / lanes, [&](Size part) {
      Index place = delinearize(part, Shape{tile[0], floorDiv(tile[1], lanes)});
      nest.within(origin[0] + place[0], matrix[0], [&](Size row) {
        nest.within(floorDiv(origin[1], lanes) + place[1],
                    floorDiv(matrix[1], lanes), [&](Size column) {
                      body({place[0], widen(place[1])}, {row, widen(column)});
                    });
      });
    });
  });
}

Val ThreadBlock::shuffle(Val x, Val source) {
  constexpr DType word = DType::Int32;
  DType dtype = x.getDType();
  if (getInfo(dtype).bytes == 8) {
    Val bits = x.bitcast(DType::Int64);
    Val low = shuffle(bits.to(word), source).to(DType::Int64) & UINT32_MAX;
    return (low | shuffle((bits >> 32).to(word), source).to(DType::Int64) << 32)
        .bitcast(dtype);
  }
  Val bits = isFloat(dtype) ? x.bitcast(word) : x.to(word);
  Val moved(builder,
            builder.callIntrinsic(nvvm::shuffle, builder.getI32Type(),
                                  {bits.like(-1).get(), bits.get(),
                                   source.to(word).get(),
                                   bits.like(warpLanes - 1).get()}),
            word);
  return isFloat(dtype) ? moved.bitcast(dtype) : moved.to(dtype);
}

Vals ThreadBlock::gatherWarps(Val x) {
  constexpr int64_t warps = blockThreads / warpLanes;
  Value shared = allocateShared(warps * getInfo(x.getDType()).bytes);
  nest.when(eq(nest.evaluate(mod(thread, warpLanes)), warpLanes - 1),
            [&] { nest.store(shared, floorDiv(thread, warpLanes), x); });
  barrier();
  Vals all;
  for (int64_t i = 0; i < warps; ++i)
    all.push_back(nest.load(shared, x.getDType(), i));
  // In a loop, the next iteration would otherwise overwrite the values while
  // they are being read.
  barrier();
  return all;
}

Val ThreadBlock::reduce(Val x, int64_t teamSize, Combine combine) {
  Val lane = nest.evaluate(mod(thread, warpLanes));
  for (int64_t distance = std::min(teamSize, warpLanes) / 2; distance > 0;
       distance /= 2)
    x = combine(x, shuffle(x, lane ^ builder.integer(distance)));
  if (teamSize <= warpLanes)
    return x;
  Vals all = gatherWarps(x);
  return std::accumulate(all.begin() + 1, all.end(), all.front(), combine);
}

std::pair<Val, Val> ThreadBlock::scan(Val x, Combine combine) {
  Val lane = nest.evaluate(mod(thread, warpLanes)),
      warp = nest.evaluate(floorDiv(thread, warpLanes));
  for (int distance = 1; distance < warpLanes; distance *= 2)
    x = select(lane < distance, x,
               combine(shuffle(x, (lane - distance) & (warpLanes - 1)), x));
  Vals totals = gatherWarps(x);
  Val result = x, whole = totals.front();
  for (int i = 1; i < std::ssize(totals); ++i) {
    result = select(eq(warp, i), combine(whole, x), result);
    whole = combine(whole, totals[i]);
  }
  return {result, whole};
}
