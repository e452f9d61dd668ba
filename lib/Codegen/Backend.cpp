//===- Backend.cpp - The registry of back ends ----------------------------===//

#include "braze/Codegen/Backend.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <mutex>

using namespace braze;
using namespace braze::codegen;

/// In the order of `allDTypes`, whose complex types no device sees.
static constexpr std::string_view typeNames[] = {
    "i1", "ui8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"};
static constexpr std::string_view opNames[] = {
    "concat",        "convolution", "gather",    "matmul",  "reduce",
    "reduce_window", "scan",        "scatter",   "sort",    "update_slice",
    "compare",       "select",      "convert",   "iota",    "unary",
    "binary",        "composite",   "attention", "softmax", "log_softmax",
    "standardize",   "dequantize"};

bool Capabilities::has(DType dtype) const {
  return has(typeNames[&getInfo(dtype) - allDTypes.data()]);
}

std::string BackendOptions::findFlaw() const {
  if (!llvm::is_contained({"strict", "default", "fast"}, StringRef(precision)))
    return fmt::format("precision must be strict, default or fast; got '{}'",
                       precision);
  if (!llvm::is_contained({"", "bfloat16", "float16", "int8", "int4"},
                          StringRef(quantize)))
    return fmt::format(
        "quantize must be bfloat16, float16, int8 or int4; got '{}'", quantize);
  for (const std::string &name : without)
    if (!llvm::is_contained(opNames, name) &&
        !llvm::is_contained(typeNames, name))
      return fmt::format("a device cannot be without '{}'; it can be without "
                         "{}, or the types {}",
                         name, fmt::join(opNames, ", "),
                         fmt::join(typeNames, ", "));
  return {};
}

std::string BackendOptions::str() const {
  return fmt::format(
      "device={} arch={} precision={} tensor-cores={}{}{}{}{}", device, arch,
      precision, tensorCores, quantize.empty() ? "" : " quantize=", quantize,
      without.empty() ? "" : " without=", fmt::join(without, ","));
}

namespace {
struct Registration {
  Backend::Factory factory;
  std::vector<std::string> portable;
};
} // namespace

/// A plug-in may arrive while another thread compiles.
static std::recursive_mutex registryMutex;

static std::map<std::string, Registration, std::less<>> &getRegistry() {
  static std::map<std::string, Registration, std::less<>> registry;
  return registry;
}

void Backend::add(StringRef device, Factory factory,
                  std::vector<std::string> portable) {
  std::scoped_lock lock(registryMutex);
  getRegistry()[device.str()] = {factory, std::move(portable)};
}

llvm::Expected<std::unique_ptr<Backend>>
Backend::create(const BackendOptions &options) {
  if (std::string flaw = options.findFlaw(); !flaw.empty())
    return llvm::createStringError(Twine(flaw));
  std::scoped_lock lock(registryMutex);
  if (auto found = getRegistry().find(options.device);
      found != getRegistry().end())
    return found->second.factory(options);
  return llvm::createStringError(
      "there is no back end for the device '" + Twine(options.device) +
      "'; there is " + llvm::join(llvm::make_first_range(getRegistry()), ", "));
}

std::vector<std::string> Backend::expandArchs(StringRef device,
                                              ArrayRef<std::string> archs) {
  std::scoped_lock lock(registryMutex);
  auto found = getRegistry().find(device);
  std::vector<std::string> expanded;
  for (const std::string &arch : archs)
    expanded = join(expanded, arch == "portable" && found != getRegistry().end()
                                  ? found->second.portable
                                  : std::vector{arch});
  return expanded;
}

std::optional<prim::Fusion> codegen::getRowFusion(prim::CompositeOp op) {
  for (Operation &inner : op.getBody().front().without_terminator()) {
    auto reduce = dyn_cast<prim::ReduceOp>(inner);
    if (reduce
            ? !prim::reducesRows(reduce)
            : !inner.hasTrait<prim::Elementwise>() &&
                  !inner.hasTrait<prim::View>() && !prim::isGenerated(&inner))
      return std::nullopt;
  }
  return prim::Fusion::Rows;
}
