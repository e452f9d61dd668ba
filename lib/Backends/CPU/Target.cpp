//===- Target.cpp - What the generators know of a processor ---------------===//

#include "Target.h"

#include "braze/Runtime/Driver.h"

#include "llvm/TargetParser/Host.h"

#include <unistd.h>

using namespace braze;
using namespace braze::cpu;

static llvm::Expected<Target> parseLevel(StringRef arch) {
  constexpr int64_t kibibyte = 1024;
  const Target levels[] = {
      {{"x86-64-v4"}, 64, 32, true, true, 1024 * kibibyte},
      {{"x86-64-v3"}, 32, 16, true, true, 512 * kibibyte},
      {{"x86-64-v2"}, 16, 16, true, false, 256 * kibibyte},
      {{"x86-64"}, 16, 16, false, false, 256 * kibibyte},
      {{"aarch64"}, 16, 32, true, true, 512 * kibibyte},
  };
  for (Target level : levels) {
    if (arch == level.native.arch)
      return level;
    if (arch == "native" &&
        !runtime::getCpuDriver().accept(0, level.native.arch.c_str())) {
      level.native.tune = llvm::sys::getHostCPUName();
      if (int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0)
        level.cacheBytes = bytes;
      return level;
    }
  }
  return llvm::createStringError(
      "the cpu has no architecture '" + arch +
      "'; it has native, x86-64, x86-64-v2, x86-64-v3, x86-64-v4 and aarch64");
}

static llvm::Expected<Target> parseInstructions(StringRef arch) {
  bool hasDots = arch.consume_back("+dotprod"),
       hasVnni = !hasDots && arch.consume_back("+vnni");
  llvm::Expected<Target> target = parseLevel(arch);
  if (target && hasDots) {
    if (!target->native.isArm())
      return llvm::createStringError("only aarch64 takes +dotprod");
    target->hasDotProducts = true;
    target->native.features = "+dotprod";
  }
  if (!target || !hasVnni)
    return target;
  if (target->vectorBytes < 32)
    return llvm::createStringError("only x86-64-v3 and x86-64-v4 take +vnni");
  target->hasVnni = true;
  target->native.features =
      target->vectorBytes == 64 ? "+avx512vnni" : "+avxvnni";
  return target;
}

llvm::Expected<Target> Target::parse(StringRef arch) {
  auto [instructions, geometry] = arch.split(':');
  llvm::Expected<Target> target = parseInstructions(instructions);
  if (!target || geometry.empty())
    return target;
  if (geometry == "general") {
    target->isTuned = false;
    return target;
  }
  llvm::Expected<Target> emulated = parseInstructions(geometry);
  if (!emulated)
    return emulated;
  target->isEmulated = target->vectorBytes != emulated->vectorBytes ||
                       (emulated->hasVnni && !target->hasVnni) ||
                       (emulated->hasDotProducts && !target->hasDotProducts);
  target->hasDotProducts = emulated->hasDotProducts;
  target->hasVnni = emulated->hasVnni;
  target->vectorBytes = emulated->vectorBytes;
  target->registers = emulated->registers;
  return target;
}

FailureOr<Target> Target::parseFor(Operation *op, StringRef arch) {
  llvm::Expected<Target> target = parse(arch);
  if (!target)
    return op->emitError(llvm::toString(target.takeError()));
  return *target;
}

std::optional<DType> Target::getCodeType() const {
  if (hasVnni || hasDotProducts)
    return hasVnni ? DType::UInt8 : DType::Int8;
  // x86's instruction for bytes would saturate.
  return native.isArm() ? std::nullopt : std::optional(DType::Int16);
}

int64_t Target::getTileRows(int64_t vectors) const {
  // More rows than this run out of registers for their addresses.
  constexpr int64_t mostRows = 8;
  // Besides the sums, registers hold a row of the panel, one element of the
  // left side and, without FMA, a product.
  int64_t spare = registers - vectors - (hasFma ? 1 : 2);
  return std::clamp<int64_t>(spare / vectors, 1, mostRows);
}

int64_t Target::choosePanelVectors(Size rows, Size columns, DType dtype) const {
  // Sizes that are not known are taken to be large.
  constexpr int64_t large = 1536, mostVectors = 8;
  int64_t height = rows.getConstant().value_or(large);
  int64_t width =
      llvm::divideCeil(columns.getConstant().value_or(large), getLanes(dtype));

  // The cost of one step of a tile, in half cycles. A cycle has two
  // multiplications and two loads, and a sum has a latency of four cycles. The
  // number of loads breaks ties.
  auto costOfTile = [](int64_t m, int64_t n) {
    return m && n ? double(std::max<int64_t>({m * n, m + n, 8})) +
                        double(m + n) / 8
                  : 0;
  };
  auto cost = [&](int64_t vectors) {
    int64_t tileRows = getTileRows(vectors), whole = height / tileRows;
    auto costOfPanel = [&](int64_t n) {
      return double(whole) * costOfTile(tileRows, n) +
             costOfTile(height % tileRows, n);
    };
    int64_t panels = width / vectors;
    return double(panels) * costOfPanel(vectors) + costOfPanel(width % vectors);
  };
  // Wider than this, a panel that several tiles share outgrows the cache.
  int64_t widest = height <= 2 ? mostVectors : registers / 8;
  int64_t best = 1;
  for (int64_t vectors = 2; vectors <= std::min(widest, width); ++vectors)
    if (cost(vectors) < cost(best))
      best = vectors;
  return best;
}
