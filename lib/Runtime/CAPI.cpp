//===- CAPI.cpp - The C API -----------------------------------------------===//

#include "Execute/Strides.h"
#include "braze/Runtime/Generator.h"
#include "braze/Runtime/Plugin.h"
#include "braze/braze.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

using namespace braze;
using namespace braze::runtime;

static_assert(BrazeDeviceLostError == int(Error::Kind::DeviceLost));
static_assert(BrazeBFloat16 == int(DType::BFloat16));

struct BrazeModel : Model {
  /// What a `BrazeTensorInfo` points to.
  struct Dimensions {
    std::vector<int64_t> sizes;
    std::vector<const char *> symbols;
  };

  BrazeModel(Artifact artifact, const Placement &placement)
      : Model(std::move(artifact), placement) {
    if (getArtifact().generation)
      generator = std::make_unique<Generator>(*this);
    for (const Signature &entry : getArtifact().entries)
      for (const auto *specs : {&entry.inputs, &entry.outputs})
        for (const TensorSpec &spec : *specs)
          addDimensions(spec);
  }

  BrazeModel(const BrazeModel &other)
      : Model(other), dimensions(other.dimensions),
        generator(other.generator
                      ? std::make_unique<Generator>(*this, *other.generator)
                      : nullptr) {}

  size_t findMethod(const char *name) const {
    return name ? findEntry(name) : 0;
  }

  std::map<const TensorSpec *, Dimensions> dimensions;
  /// Null unless it is a language model.
  std::unique_ptr<Generator> generator;

private:
  void addDimensions(const TensorSpec &spec) {
    Dimensions &own = dimensions[&spec];
    for (const auto &[size, symbol] : spec.shape) {
      own.sizes.push_back(symbol.empty() ? size : -1);
      own.symbols.push_back(symbol.empty() ? nullptr : symbol.c_str());
    }
  }
};

struct BrazeResults {
  std::vector<OwnedTensor> tensors;
};

static thread_local std::string lastError;

static BrazeStatus guard(const auto &action) {
  try {
    action();
    return BrazeOk;
  } catch (const Error &error) {
    lastError = error.what();
    return BrazeStatus(error.getKind());
  } catch (const std::bad_alloc &) {
    // Short enough to need no memory itself.
    lastError = "out of memory";
    return BrazeDeviceMemoryError;
  } catch (const std::exception &error) {
    lastError = error.what();
    return BrazeInternalError;
  }
}

static void expect(bool holds, const char *complaint = "a pointer is null") {
  if (!holds)
    throw Error(Error::Kind::Input, complaint);
}

/// When a struct grows, this must go on accepting its old size.
template <typename Struct>
static Struct &expectStruct(Struct *given) {
  expect(given && given->structSize >= sizeof(Struct),
         "a struct is null, or its structSize is not set");
  return *given;
}

static TensorView toView(const BrazeTensor *given) {
  const BrazeTensor &tensor = expectStruct(given);
  std::optional<DType> dtype = dtypeFromCode(tensor.dtype);
  if (!dtype || tensor.rank < 0 || (tensor.rank && !tensor.shape))
    throw Error(Error::Kind::Input, "a tensor has no valid dtype or shape");
  size_t rank = tensor.rank;
  TensorView view{tensor.data,
                  *dtype,
                  {tensor.shape, rank},
                  {tensor.strides, tensor.strides ? rank : 0}};
  expect(fitsInMemory(view), "a tensor's sizes are negative or overflow");
  expect(view.data || countBytes(view) == 0, "a tensor has no data");
  return view;
}

static std::vector<TensorView> toViews(const BrazeTensor *const *tensors,
                                       size_t count) {
  expect(tensors || !count);
  std::vector<TensorView> views(count);
  std::ranges::transform(std::span(tensors, count), views.begin(), toView);
  return views;
}

const char *brazeGetVersion() { return BRAZE_VERSION; }
const char *brazeLastError() { return lastError.c_str(); }

BrazeStatus brazeLoadPlugin(const char *path) {
  return guard([&] {
    expect(path);
    Plugin(path).addDriver();
  });
}

static BrazeStatus load(const BrazeLoadOptions *options, BrazeModel **model,
                        const auto &read) {
  return guard([&] {
    expect(model);
    BrazeLoadOptions given{};
    if (options &&
        options->structSize == offsetof(BrazeLoadOptions, mapsWeights))
      std::memcpy(&given, options, options->structSize);
    else if (options)
      given = expectStruct(options);
    expect(given.threads >= 0 && given.deviceNumber >= 0 &&
               given.waitSeconds >= 0,
           "an option is negative");
    auto loaded = std::make_unique<BrazeModel>(
        read(given),
        Placement{given.deviceNumber, given.threads, given.waitSeconds});
    loaded->expectRunnable();
    *model = loaded.release();
  });
}

BrazeStatus brazeLoadModelWithOptions(const char *path,
                                      const BrazeLoadOptions *options,
                                      BrazeModel **model) {
  return load(options, model, [&](const BrazeLoadOptions &given) {
    expect(path);
    return Artifact::read(path, given.mapsWeights);
  });
}

BrazeStatus brazeLoadModel(const char *path, int32_t threads,
                           BrazeModel **model) {
  BrazeLoadOptions options{sizeof(BrazeLoadOptions), threads};
  return brazeLoadModelWithOptions(path, &options, model);
}

BrazeStatus brazeLoadModelFromMemory(const void *data, size_t size,
                                     const BrazeLoadOptions *options,
                                     BrazeModel **model) {
  return load(options, model, [&](const BrazeLoadOptions &given) {
    expect(data);
    expect(!given.mapsWeights, "only a file can be mapped");
    return Artifact::parse({static_cast<const char *>(data), size});
  });
}

BrazeStatus brazeCloneModel(const BrazeModel *model, BrazeModel **clone) {
  return guard([&] {
    expect(model && clone);
    *clone = new BrazeModel(*model);
  });
}

void brazeFreeModel(BrazeModel *model) { delete model; }

const char *brazeGetMetadata(const BrazeModel *model) {
  return model ? model->getArtifact().metadata.c_str() : "";
}

size_t brazeCountMethods(const BrazeModel *model) {
  return model ? model->getArtifact().entries.size() : 0;
}

BrazeStatus brazeGetMethodInfo(const BrazeModel *model, size_t index,
                               BrazeMethodInfo *info) {
  return guard([&] {
    size_t size = expectStruct(info).structSize;
    expect(index < brazeCountMethods(model), "there is no such method");
    const Signature &entry = model->getArtifact().entries[index];
    *info = {size, entry.name.c_str(), entry.inputs.size(),
             entry.outputs.size()};
  });
}

static BrazeStatus describe(const BrazeModel *model, const char *method,
                            bool isInput, size_t index, BrazeTensorInfo *info) {
  return guard([&] {
    expect(model);
    size_t size = expectStruct(info).structSize;
    const Signature &entry =
        model->getArtifact().entries[model->findMethod(method)];
    const auto &specs = isInput ? entry.inputs : entry.outputs;
    expect(index < specs.size(), "there is no such tensor");
    const auto &[sizes, symbols] = model->dimensions.at(&specs[index]);
    *info = {size,
             specs[index].name.c_str(),
             int32_t(specs[index].dtype),
             int32_t(sizes.size()),
             sizes.data(),
             symbols.data(),
             isInput && std::ranges::count(entry.writes, int64_t(index))};
  });
}

BrazeStatus brazeGetInputInfo(const BrazeModel *model, const char *method,
                              size_t index, BrazeTensorInfo *info) {
  return describe(model, method, /*isInput=*/true, index, info);
}

BrazeStatus brazeGetOutputInfo(const BrazeModel *model, const char *method,
                               size_t index, BrazeTensorInfo *info) {
  return describe(model, method, /*isInput=*/false, index, info);
}

BrazeStatus brazeLoadWeights(BrazeModel *model, const char *const *names,
                             const BrazeTensor *const *tensors, size_t count) {
  return guard([&] {
    expect(model && (names || !count));
    std::vector<std::string> keys;
    std::map<std::string, TensorView> named;
    for (const TensorView &view : toViews(tensors, count)) {
      expect(*names);
      expect(named.emplace(keys.emplace_back(*names++), view).second,
             "a name is repeated");
    }
    std::map<std::string, TensorView> weights;
    for (const auto &[key, tensor] : model->matchKeys(keys, /*isStrict=*/true))
      weights.insert_or_assign(tensor, named.at(key));
    if (model->generator)
      model->generator->changeWeights([&] { model->loadWeights(weights); });
    else
      model->loadWeights(weights);
  });
}

BrazeStatus brazeAttachModel(const BrazeModel *model) {
  return guard([&] {
    expect(model);
    model->attach();
  });
}

BrazeStatus brazeDetachModel(const BrazeModel *model) {
  return guard([&] {
    expect(model);
    if (model->generator)
      model->generator->dropCache();
    model->detach();
  });
}

BrazeStatus brazeRunMethod(const BrazeModel *model, const char *method,
                           const BrazeTensor *const *inputs, size_t count,
                           BrazeResults **results) {
  return guard([&] {
    expect(model && results);
    auto made = std::make_unique<BrazeResults>();
    made->tensors =
        model->run(toViews(inputs, count), model->findMethod(method));
    *results = made.release();
  });
}

BrazeStatus brazeRunModel(const BrazeModel *model,
                          const BrazeTensor *const *inputs, size_t count,
                          BrazeResults **results) {
  return brazeRunMethod(model, nullptr, inputs, count, results);
}

static void expectApart(std::span<const TensorView> inputs,
                        std::span<BrazeOutput *const> outputs) {
  std::vector<std::pair<int64_t, int64_t>> taken(inputs.size());
  std::ranges::transform(inputs, taken.begin(), getExtent);
  for (BrazeOutput *output : outputs) {
    auto low = reinterpret_cast<int64_t>(expectStruct(output).data);
    int64_t high = 0;
    expect((low || !output->capacity) &&
               !__builtin_add_overflow(low, output->capacity, &high),
           "an output has no valid data or capacity");
    for (auto [begin, end] : taken)
      expect(std::max(low, begin) >= std::min(high, end),
             "an output shares memory with another tensor");
    taken.emplace_back(low, high);
  }
}

BrazeStatus brazeRunInto(const BrazeModel *model, const char *method,
                         const BrazeTensor *const *inputs, size_t inputCount,
                         BrazeOutput *const *outputs, size_t outputCount) {
  return guard([&] {
    expect(model && (outputs || !outputCount));
    size_t entry = model->findMethod(method);
    const auto &specs = model->getArtifact().entries[entry].outputs;
    if (outputCount != specs.size())
      throw Error(Error::Kind::Input,
                  fmt::format("the model gives {} tensors, got room for {}",
                              specs.size(), outputCount));
    std::vector<TensorView> views = toViews(inputs, inputCount);
    expectApart(views, {outputs, outputCount});

    auto place = [&](size_t i, DType dtype, std::span<const int64_t> shape) {
      BrazeOutput &output = *outputs[i];
      output.bytes = countBytes({nullptr, dtype, shape});
      if (output.shape)
        std::ranges::copy(shape, output.shape);
      if (output.bytes > output.capacity)
        throw Error(Error::Kind::Input,
                    fmt::format("output '{}' needs {} bytes, got room for {}",
                                specs[i].name, output.bytes, output.capacity));
      auto address = reinterpret_cast<int64_t>(output.data);
      expect(address % getInfo(dtype).bytes == 0,
             "an output is not aligned to its elements");
      return address;
    };
    model->run(views, entry,
               {.allocateResult = place, .resultsAreOnHost = true});
  });
}

static Generator &getGenerator(BrazeModel *model) {
  expect(model);
  expect(bool(model->generator),
         "the model was not made by compile_generation");
  return *model->generator;
}

BrazeStatus brazeGenerate(BrazeModel *model, const int64_t *prompt,
                          size_t count, const BrazeGenerateOptions *options,
                          BrazeTokenCallback *callback, void *data) {
  return guard([&] {
    Generator &generator = getGenerator(model);
    BrazeGenerateOptions given =
        options ? expectStruct(options) : BrazeGenerateOptions{};
    expect((prompt || !count) && callback);
    expect(given.temperature != 0 || (!given.topK && given.topP == 0),
           "top-k and top-p need a temperature");
    auto orOne = [](double x) { return x == 0 ? 1 : x; };
    Stopping stopping{.tokens = model->getArtifact().generation->stopTokens,
                      .listener = [&](auto tokens) {
                        return callback(tokens[0], data) != 0;
                      }};
    if (given.maxNewTokens)
      stopping.mostNewTokens = given.maxNewTokens;
    if (given.stopTokens)
      stopping.tokens.assign(given.stopTokens,
                             given.stopTokens + given.stopTokenCount);
    std::vector<Token> sequence;
    for (int64_t id : std::span(prompt, count))
      sequence.push_back({id, std::ssize(sequence)});
    generator.generate({sequence},
                       {given.temperature, given.topK, orOne(given.topP),
                        orOne(given.repetitionPenalty), given.seed},
                       stopping);
  });
}

BrazeStatus brazeFeed(BrazeModel *model, const BrazeTensor *ids,
                      int32_t keepsAll, BrazeResults **results) {
  return guard([&] {
    expect(results);
    auto made = std::make_unique<BrazeResults>();
    OwnedTensor &logits = made->tensors.emplace_back();
    logits = getGenerator(model).feed(toView(ids), keepsAll);
    *results = made.release();
  });
}

BrazeStatus brazeCountTokens(BrazeModel *model, int64_t *length) {
  return guard([&] {
    expect(length);
    *length = getGenerator(model).getLength();
  });
}

BrazeStatus brazeRewind(BrazeModel *model, int64_t length) {
  return guard([&] { getGenerator(model).rewind(length); });
}

BrazeStatus brazeEncode(BrazeModel *model, const BrazeTensor *const *inputs,
                        size_t count) {
  return guard([&] { getGenerator(model).encode(toViews(inputs, count)); });
}

size_t brazeCountResults(const BrazeResults *results) {
  return results ? results->tensors.size() : 0;
}

BrazeStatus brazeGetResult(const BrazeResults *results, size_t index,
                           BrazeTensor *tensor) {
  return guard([&] {
    size_t size = expectStruct(tensor).structSize;
    expect(index < brazeCountResults(results), "there is no such result");
    const auto &[dtype, shape, memory] = results->tensors[index];
    *tensor = {size,           memory.data(),
               int32_t(dtype), int32_t(shape.size()),
               shape.data(),   nullptr};
  });
}

void brazeFreeResults(BrazeResults *results) { delete results; }
