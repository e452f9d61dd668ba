//===- braze-run.cpp - Runs a .braze file, with no Python or LLVM ---------===//

#include "Npy.h"
#include "braze/Runtime/Devices.h"
#include "braze/Runtime/Plugin.h"
#include "braze/Runtime/Profile.h"
#include "braze/Runtime/ReplaceFile.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <chrono>

using namespace braze;
using namespace braze::runtime;

namespace {
constexpr std::string_view optionsHelp = R"(
  --input X.npy    once for each input, in order
  --output Y.npy   once for each output, in order; without it, their types print
  --method NAME    the entry point; by default, the first
  --describe       print the model's device, inputs and outputs
  --benchmark      call the model for about a second, and print the time of a call
  --profile        print the time of each kernel, with its source line
  --trace T.json   write every launch as a Chrome trace
  --threads N      by default, every usable core
  --device NAME    such as cuda:1; by default, the first of the model's kind
  --wait SECONDS   wait for a device that another process holds
  --plugin LIB.so  load a device's driver; may be repeated
  --devices        list this machine's devices
  --version        print Braze's release
)";

struct Options {
  std::string model, method, device, trace;
  std::vector<std::string> inputs, outputs, plugins;
  Placement placement;
  bool describes = false, benchmarks = false, helps = false,
       listsDevices = false, profiles = false, showsVersion = false;
};

[[noreturn]] void refuse(const std::string &complaint) {
  throw Error(Error::Kind::Input, complaint + "; see --help");
}

template <typename Number>
Number parseNumber(const std::string &text, Number least,
                   const char *complaint) {
  Number number{};
  const char *end = text.data() + text.size();
  auto [stop, error] = std::from_chars(text.data(), end, number);
  if (stop != end || error != std::errc() || !(number >= least))
    refuse(complaint);
  return number;
}

/// A stand-alone program has its `model` already.
Options parse(std::span<char *const> arguments, const char *model) {
  Options options{model};
  for (size_t i = 0; i < arguments.size(); ++i) {
    std::string_view argument = arguments[i];
    std::string flag(argument.substr(0, argument.find('=')));
    auto value = [&]() -> std::string {
      if (flag != argument)
        return std::string(argument.substr(flag.size() + 1));
      if (++i == arguments.size())
        refuse(flag + " needs a value");
      return arguments[i];
    };
    if (flag == "--input") {
      options.inputs.push_back(value());
    } else if (flag == "--output") {
      options.outputs.push_back(value());
    } else if (flag == "--method") {
      options.method = value();
    } else if (flag == "--threads") {
      options.placement.threads =
          parseNumber<int64_t>(value(), 1, "--threads needs a positive number");
    } else if (flag == "--wait") {
      options.placement.waitSeconds =
          parseNumber<double>(value(), 0, "--wait needs a number of seconds");
    } else if (flag == "--device") {
      options.device = value();
      if (size_t colon = options.device.find(':'); colon != std::string::npos) {
        options.placement.ordinal =
            parseNumber<int32_t>(options.device.substr(colon + 1), 0,
                                 "--device needs a name such as cuda:1");
        options.device.resize(colon);
      }
    } else if (flag == "--plugin") {
      options.plugins.push_back(value());
    } else if (argument == "--version") {
      options.showsVersion = true;
    } else if (flag == "--trace") {
      options.trace = value();
    } else if (argument == "--profile") {
      options.profiles = true;
    } else if (argument == "--devices") {
      options.listsDevices = true;
    } else if (argument == "--describe") {
      options.describes = true;
    } else if (argument == "--benchmark") {
      options.benchmarks = true;
    } else if (argument == "--help" || argument == "-h") {
      options.helps = true;
    } else if (argument.starts_with('-') || !options.model.empty()) {
      refuse(fmt::format("unexpected argument '{}'", argument));
    } else {
      options.model = argument;
    }
  }
  if (options.model.empty() && !options.helps && !options.listsDevices &&
      !options.showsVersion)
    refuse("expected a model");
  return options;
}

void benchmark(const Model &model, std::span<const TensorView> inputs,
               size_t entry) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times;
  auto deadline = Clock::now() + std::chrono::seconds(1);
  while (times.size() < 5 || Clock::now() < deadline) {
    auto start = Clock::now();
    model.run(inputs, entry);
    times.push_back(
        std::chrono::duration<double, std::milli>(Clock::now() - start)
            .count());
  }
  std::ranges::sort(times);
  fmt::print("median {:.4g} ms, least {:.4g} ms, over {} calls\n",
             times[times.size() / 2], times.front(), times.size());
}

void report(const Profile &profile, const Options &options) {
  if (options.profiles)
    fmt::print("{}", profile.toTable());
  if (!options.trace.empty())
    replaceFile(options.trace, profile.toChromeTrace());
}

void run(const Options &options) {
  Model model(Artifact::read(options.model), options.placement);
  if (const std::string &kind = model.getVariant().device;
      !options.device.empty() && options.device != kind)
    throw Error(Error::Kind::DeviceUnavailable,
                fmt::format("{} was compiled for '{}', and cannot run on '{}'",
                            options.model, kind, options.device));
  if (options.describes) {
    fmt::print("{}", model.describe());
    if (options.inputs.empty() && !options.benchmarks)
      return;
  }
  size_t entry = options.method.empty() ? 0 : model.findEntry(options.method);
  const std::vector<TensorSpec> &specs =
      model.getArtifact().entries[entry].outputs;
  if (!options.outputs.empty() && options.outputs.size() != specs.size())
    refuse(fmt::format("the model has {} outputs, and --output names {}",
                       specs.size(), options.outputs.size()));

  std::vector<NpyArray> arrays;
  std::ranges::transform(options.inputs, std::back_inserter(arrays),
                         NpyArray::read);
  std::vector<TensorView> inputs;
  std::ranges::transform(arrays, std::back_inserter(inputs),
                         &NpyArray::getView);
  if (options.profiles || !options.trace.empty())
    report(Profile::measure(model, inputs, entry), options);
  std::vector<OwnedTensor> results = model.run(inputs, entry);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!options.outputs.empty())
      writeNpy(options.outputs[i], results[i]);
    else if (!options.benchmarks && !options.profiles)
      fmt::print("{}: {}[{}]\n", specs[i].name, getInfo(results[i].dtype).name,
                 fmt::join(results[i].shape, ", "));
  }
  if (options.benchmarks)
    benchmark(model, inputs, entry);
}
} // namespace

int main(int argc, char **argv) {
  try {
    constexpr const char *self = "/proc/self/exe";
    bool hasModel = Artifact::isStandAlone(self);
    Options options =
        parse(std::span(argv, argc).subspan(1), hasModel ? self : "");
    for (const std::string &path : options.plugins)
      Plugin(path).addDriver();
    if (options.helps)
      fmt::print("usage: {} {}[options]\n{}", hasModel ? argv[0] : "braze-run",
                 hasModel ? "" : "MODEL.braze ", optionsHelp);
    else if (options.showsVersion)
      fmt::print("Braze " BRAZE_VERSION "\n");
    else if (options.listsDevices)
      for (const DeviceReport &device : listDevices())
        fmt::print("{}\n", device.str());
    else
      run(options);
    return 0;
  } catch (const Error &error) {
    std::fprintf(stderr, "%s: %s\n", error.getName(), error.what());
  } catch (const std::bad_alloc &) {
    std::fprintf(stderr, "DeviceMemoryError: out of memory\n");
  } catch (const std::exception &error) {
    std::fprintf(stderr, "InternalError: %s\n", error.what());
  }
  return 1;
}
