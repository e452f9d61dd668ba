//===- Compiler.cpp - From the text of a program to a model ---------------===//

#include "braze/Compiler/Compiler.h"

#include "CodeCache.h"
#include "Session.h"
#include "Signatures.h"
#include "braze/Codegen/DeviceModule.h"
#include "braze/Codegen/HostCode.h"
#include "braze/Codegen/NativeCode.h"
#include "braze/Compiler/Pipelines.h"
#include "braze/Conversion/Passes.h"
#include "braze/Dialect/Exec/IR/Exec.h"
#include "braze/Support/SourceSite.h"
#include "braze/Transforms/Layers.h"
#include "braze/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/SetVector.h"

using namespace braze;
using codegen::Backend;
using codegen::CodeFormat;
using mlir::func::FuncOp;

/// The first runtime versions that have these features.
constexpr int64_t versionWithInPlace = 3, versionWithGrowingState = 4,
                  versionWithComplex = 6;

/// One for each architecture.
static std::vector<std::unique_ptr<Backend>>
createBackends(const CompileOptions &options, ModuleOp program) {
  codegen::BackendOptions each = options.backend;
  each.hasIntegerWeights = hasIntegerWeights(program);
  if (std::string flaw = each.findFlaw(); !flaw.empty())
    throw Error(Error::Kind::Input, flaw);
  std::vector<std::unique_ptr<Backend>> backends;
  for (const std::string &arch :
       Backend::expandArchs(each.device, options.archs)) {
    each.arch = arch;
    auto backend = Backend::create(each);
    if (!backend)
      throw Error(Error::Kind::DeviceUnavailable,
                  llvm::toString(backend.takeError()));
    backends.push_back(std::move(*backend));
  }
  return backends;
}

static void toLegal(Session &session, ModuleOp module, const Backend &backend) {
  session.begin("legal");
  for (auto function : module.getOps<FuncOp>())
    if (function.getName() != "forward")
      function.setName((codegen::methodPrefix + function.getName()).str());
  session.advance(module, "legal", "", [&](mlir::OpPassManager &passes) {
    addLegalPipeline(passes, backend);
  });
}

static void toExec(Session &session, ModuleOp module, const Backend &backend) {
  session.advance(module, "exec", "", [&](mlir::OpPassManager &passes) {
    addExecPipeline(passes, backend.joinsMaps());
  });
}

/// Takes a module of the exec stage.
static runtime::Program toCode(Session &session, ModuleOp module,
                               StringRef prefix, const Backend &backend,
                               CodeFormat format) {
  runtime::Program program;
  program.kernelCount = llvm::range_size(module.getOps<exec::KernelOp>());
  session.advance(module, "code", prefix, [&](mlir::OpPassManager &passes) {
    addCodePipeline(passes, backend, session.getOptions().verifiesEachPass);
  });

  auto host = module.lookupSymbol<ModuleOp>(codegen::hostModuleName);
  auto sites = cast<mlir::ArrayAttr>(host->removeAttr(codegen::sitesAttrName));
  for (auto site : sites.getAsRange<mlir::ArrayAttr>())
    program.sites.push_back({cast<mlir::BoolAttr>(site[0]).getValue(),
                             cast<mlir::StringAttr>(site[1]).str(),
                             cast<mlir::StringAttr>(site[2]).str()});
  auto launches =
      cast<mlir::ArrayAttr>(host->removeAttr(codegen::launchesAttrName));
  program.launchSites.emplace();
  for (auto site : launches.getAsRange<mlir::ArrayAttr>()) {
    program.launchSites->push_back({cast<mlir::StringAttr>(site[0]).str(),
                                    cast<mlir::StringAttr>(site[1]).str()});
    program.fusedOps.push_back(cast<mlir::StringAttr>(site[2]).str());
  }
  program.hostCode = session.emit([&] {
    return codegen::compileNative(host, host, {backend.getHostFamily().str()},
                                  format);
  });
  program.deviceCode = session.emit([&] {
    return backend.serialize(
        module.lookupSymbol<ModuleOp>(codegen::deviceModuleName), format);
  });
  return program;
}

/// Compiles `@prepare`. It is baseline CPU code whatever the device, for each
/// of the `families` of processors on which the artifact may be loaded.
static void addPreparations(Session &session, ModuleOp module,
                            ArrayRef<StringRef> families,
                            runtime::Variant &variant) {
  auto function = module.lookupSymbol<FuncOp>(exec::prepareName);
  runtime::Signature signature = describeFunction(function).first;
  signature.outputs.clear();
  variant.weightBytes =
      function->getAttrOfType<mlir::IntegerAttr>(exec::bytesAttrName).getInt();
  session.advance(module, "legal", "prepare-", [](mlir::OpPassManager &passes) {
    passes.addPass(createSplitPreparationPass());
  });
  for (auto step : module.getOps<FuncOp>())
    if (step.getName() != exec::prepareName)
      variant.preparationSteps.emplace_back(describeFunction(step).first)
          .outputs.clear();
  session.advance(module, "exec", "prepare-", [](mlir::OpPassManager &passes) {
    addExecPipeline(passes, /*joinsMaps=*/false);
  });
  for (StringRef family : families) {
    std::unique_ptr<Backend> baseline =
        llvm::cantFail(Backend::create({"cpu", family.str()}));
    OwnedModule copy = module.clone();
    (family == families.front() ? variant.preparation
                                : variant.otherPreparations.emplace_back()) = {
        family.str(), signature,
        toCode(session, *copy, "prepare-", *baseline, CodeFormat::Binary)};
  }
}

/// Adds a variant without weights for each back end.
static void addVariants(Session &session, ModuleOp prim,
                        ArrayRef<std::unique_ptr<Backend>> backends,
                        Compiled &result) {
  llvm::SmallSetVector<StringRef, 2> families;
  // The family that the compiler itself runs on comes first.
  families.insert("x86-64");
  for (const std::unique_ptr<Backend> &backend : backends)
    families.insert(backend->getHostFamily());

  runtime::Artifact &artifact = result.artifact;
  for (const std::unique_ptr<Backend> &backend : backends) {
    artifact.runtimeVersion =
        std::max(artifact.runtimeVersion, backend->getRuntimeVersion());
    OwnedModule module = prim.clone(),
                preparation = ModuleOp::create(prim.getLoc());
    toLegal(session, *module, *backend);
    Block *aside = preparation->getBody();
    module->lookupSymbol(exec::prepareName)->moveBefore(aside, aside->end());

    session.begin("exec");
    toExec(session, *module, *backend);
    module->walk([&](exec::CommitOp) {
      artifact.runtimeVersion =
          std::max(artifact.runtimeVersion, versionWithInPlace);
    });
    if (artifact.variants.empty())
      countResources(*module, result.report);
    session.begin("code");
    artifact.variants.push_back(
        {backend->getOptions().device, backend->getArch(),
         toCode(session, *module, "", *backend, CodeFormat::Binary)});
    addPreparations(session, *preparation, families.getArrayRef(),
                    artifact.variants.back());
  }
}

Compiled braze::compile(const std::vector<Source> &sources,
                        const WeightSource &weights,
                        const CompileOptions &options) {
  Session session(sources, options);
  OwnedModule prim = session.toPrim();
  std::vector<std::unique_ptr<Backend>> backends =
      createBackends(options, *prim);
  if (options.observation != Observation::Results)
    session.advance(
        *prim, "legal", "observed-", [&](mlir::OpPassManager &passes) {
          addLayoutPipeline(passes, *backends.front());
          addObserverPipeline(passes, *backends.front(),
                              options.observation == Observation::Errors);
        });
  Compiled result;
  runtime::Artifact &artifact = result.artifact;
  result.report = inspectProgram(*prim);
  for (auto [function, source] : llvm::zip(prim->getOps<FuncOp>(), sources)) {
    auto [signature, state] = describeFunction(function);
    signature.inputStructure = source.inputStructure;
    if (!source.outputStructure.empty())
      signature.outputStructure = source.outputStructure;
    artifact.entries.push_back(signature);
    // Every function takes all of the state.
    for (size_t i = artifact.state.size(); i < state.size(); ++i)
      artifact.state.push_back(
          makeState(state[i],
                    function.getArgAttr(signature.inputs.size() + i,
                                        prim::initialAttrName),
                    weights));
  }

  CodeCache cache(options, *prim, backends);
  result.report.isCached = cache.load(result);
  if (!result.report.isCached) {
    addVariants(session, *prim, backends, result);
    cache.store(result);
  }

  for (const runtime::StoredTensor &tensor : artifact.state)
    if (llvm::any_of(tensor.spec.shape, [](const runtime::Dimension &x) {
          return !x.symbol.empty();
        }))
      artifact.runtimeVersion =
          std::max(artifact.runtimeVersion, versionWithGrowingState);
  for (const runtime::Signature &entry : artifact.entries)
    for (const runtime::TensorSpec &spec : join(entry.inputs, entry.outputs))
      if (isComplex(spec.dtype))
        artifact.runtimeVersion =
            std::max(artifact.runtimeVersion, versionWithComplex);

  session.begin("weights");
  for (runtime::Variant &variant : artifact.variants) {
    if (result.report.callsOut)
      variant.program.callOut = options.callOut;
    variant.weights = runtime::prepareWeights(variant, weights);
  }
  for (const runtime::TensorSpec &spec :
       artifact.variants.front().preparation.signature.inputs)
    if (llvm::is_contained(options.constants, spec.name))
      artifact.constants.push_back(
          runtime::storeTensor(spec, weights(spec.name)));
  return result;
}

Report braze::check(const std::vector<Source> &sources,
                    const CompileOptions &options) {
  Session session(sources, options);
  OwnedModule module = session.toPrim();
  std::unique_ptr<Backend> backend =
      std::move(createBackends(options, *module).front());
  Report report = inspectProgram(*module);
  if (!backend->getCapabilities().missing.empty())
    toLegal(session, *module, *backend);
  return report;
}

std::vector<std::vector<LayerFacts>>
braze::listLayers(const std::vector<Source> &sources,
                  const CompileOptions &options) {
  Session session(sources, options);
  OwnedModule module = session.toPrim();
  std::unique_ptr<Backend> backend =
      std::move(createBackends(options, *module).front());
  session.advance(*module, "legal", "layout-",
                  [&](mlir::OpPassManager &passes) {
                    addLayoutPipeline(passes, *backend);
                  });
  std::vector<std::vector<LayerFacts>> all;
  for (auto function : module->getOps<FuncOp>()) {
    std::vector<LayerFacts> &own = all.emplace_back();
    for (const Layer &layer :
         planLayers(function, options.backend.quantize, *backend)) {
      auto site = SourceSite::fromLocation(layer.op->getLoc());
      SmallVector<StringRef> names = layer.listParameters();
      own.push_back({site.module, site.str(), layer.describe(),
                     std::vector<std::string>(names.begin(), names.end()),
                     layer.isObservable(), layer.countObservedChannels(),
                     layer.method != Layer::Method::Floats});
    }
  }
  return all;
}

/// Other compilers know nothing of a table of weights, so they get constants.
static std::string toLinalg(Session &session, ModuleOp module,
                            const WeightSource &weights) {
  module.walk([&](prim::WeightOp op) {
    std::string bytes =
        runtime::storeTensor(describeTensor(op.getType(), op.getNameAttr(), ""),
                             weights(op.getName().str()))
            .bytes;
    op->setAttr(prim::valueAttrName,
                mlir::StringAttr::get(op.getContext(), bytes));
  });
  session.advance(module, "linalg", "", addLinalgPipeline);
  return Session::print(module);
}

std::string braze::lower(const std::vector<Source> &sources,
                         const WeightSource &weights, Stage stage,
                         const CompileOptions &options) {
  Session session(sources, options);
  OwnedModule module =
      stage == Stage::Aten ? session.parse() : session.toPrim();
  std::unique_ptr<Backend> backend =
      std::move(createBackends(options, *module).front());
  if (stage == Stage::PTX && backend->getAssemblyName() != "ptx")
    throw Error(Error::Kind::Input,
                "the device '" + options.backend.device + "' has no PTX");
  if (stage == Stage::Linalg && !options.backend.quantize.empty())
    throw Error(Error::Kind::Input, "linalg has no quantized weights");
  if (stage == Stage::Linalg)
    return toLinalg(session, *module, weights);
  if (stage >= Stage::Legal)
    toLegal(session, *module, *backend);
  if (stage > Stage::Exec)
    module->lookupSymbol(exec::prepareName)->erase();
  if (stage >= Stage::Exec)
    toExec(session, *module, *backend);
  if (stage <= Stage::Exec)
    return Session::print(*module);
  runtime::Program code =
      toCode(session, *module, "", *backend,
             stage == Stage::LLVM ? CodeFormat::LLVM : CodeFormat::Assembly);
  return stage == Stage::PTX ? code.deviceCode
                             : code.deviceCode + "\n" + code.hostCode;
}
