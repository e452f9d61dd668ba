//===- Compiler.cpp - From the text of a program to a model ---------------===//

#include "braze/Compiler/Compiler.h"

#include "braze/Codegen/HostCode.h"
#include "braze/Codegen/NativeCode.h"
#include "braze/Compiler/Pipelines.h"
#include "braze/Dialect/Exec/IR/Exec.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"

using namespace braze;
using codegen::Backend;
using codegen::CodeFormat;
using mlir::func::FuncOp;
using OwnedModule = mlir::OwningOpRef<ModuleOp>;

namespace {
/// One compilation's context and diagnostics. A step that fails throws them.
class Session {
public:
  explicit Session(const CompileOptions &options);

  OwnedModule parse(StringRef program);
  void run(ModuleOp module,
           function_ref<void(mlir::OpPassManager &)> addPasses);
  void legalize(ModuleOp module, StringRef arch, const Backend &backend);
  /// Takes a module of the exec stage.
  runtime::Program generate(ModuleOp module, const Backend &backend,
                            CodeFormat format);
  runtime::Variant compileVariant(ModuleOp prim, StringRef arch,
                                  const WeightSource &weights);

private:
  void check(LogicalResult result) {
    if (failed(result))
      throw CompileError(std::move(problems));
  }
  std::string take(const FailureOr<std::string> &code) {
    check(code);
    return code.value_or("");
  }

  const CompileOptions &options;
  MLIRContext context;
  std::vector<Problem> problems;
};
} // namespace

static std::unique_ptr<Backend> createBackend(StringRef device,
                                              StringRef arch) {
  auto backend = Backend::create(device, arch);
  if (!backend)
    throw Error(Error::Kind::DeviceUnavailable,
                llvm::toString(backend.takeError()));
  return std::move(*backend);
}

static runtime::TensorSpec describe(Type type, Attribute name,
                                    const Twine &defaultName) {
  auto tensor = cast<prim::TensorType>(type);
  auto given = llvm::dyn_cast_if_present<mlir::StringAttr>(name);
  runtime::TensorSpec spec{given ? given.str() : defaultName.str(),
                           tensor.getDType()};
  for (Size size : tensor.getDims())
    spec.shape.push_back(size.isConstant()
                             ? runtime::Dimension{size.getOffset()}
                             : runtime::Dimension{0, size.str()});
  return spec;
}

static runtime::Signature describe(FuncOp function) {
  runtime::Signature signature{function.getName().str()};
  for (auto [i, type] : llvm::enumerate(function.getArgumentTypes()))
    signature.inputs.push_back(describe(
        type, function.getArgAttr(i, prim::nameAttrName), "input" + Twine(i)));
  for (auto [i, type] : llvm::enumerate(function.getResultTypes()))
    signature.outputs.push_back(
        describe(type, function.getResultAttr(i, prim::nameAttrName),
                 "output" + Twine(i)));
  if (auto structure = function->getAttrOfType<mlir::StringAttr>(
          prim::resultStructureAttrName))
    signature.outputStructure = structure.str();
  signature.needsContiguousInputs = function->hasAttr(prim::contiguousAttrName);
  return signature;
}

static std::string print(ModuleOp module) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module.print(stream, mlir::OpPrintingFlags().enableDebugInfo());
  return text;
}

Session::Session(const CompileOptions &options) : options(options) {
  mlir::DialectRegistry registry;
  registerCompiler(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler([this](mlir::Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error)
      problems.push_back(Problem::fromDiagnostic(diagnostic));
  });
  if (options.archs.empty())
    throw Error(Error::Kind::Input, "expected at least one architecture");
}

OwnedModule Session::parse(StringRef program) {
  OwnedModule module = mlir::parseSourceString<ModuleOp>(program, &context);
  if (module && (!llvm::hasSingleElement(*module->getBody()) ||
                 !isa<FuncOp>(module->getBody()->front())))
    module->emitError("expected exactly one function");
  // What does not parse is the caller's mistake.
  for (Problem &problem : problems) {
    problem.kind = Problem::Kind::Invalid;
    problem.op = "reading the MLIR";
  }
  check(success(problems.empty()));
  return module;
}

void Session::run(ModuleOp module,
                  function_ref<void(mlir::OpPassManager &)> addPasses) {
  mlir::PassManager passes(&context);
  passes.enableVerifier(options.verifiesEachPass);
  addPasses(passes);
  check(passes.run(module));
  check(mlir::verify(module));
}

void Session::legalize(ModuleOp module, StringRef arch,
                       const Backend &backend) {
  run(module, [&](mlir::OpPassManager &passes) {
    addLegalPipeline(passes, options.device, arch, backend);
  });
}

runtime::Program Session::generate(ModuleOp module, const Backend &backend,
                                   CodeFormat format) {
  runtime::Program program;
  program.kernelCount = llvm::range_size(module.getOps<exec::KernelOp>());
  run(module,
      [&](mlir::OpPassManager &passes) { addCodePipeline(passes, backend); });

  auto host = module.lookupSymbol<ModuleOp>(codegen::hostModuleName);
  auto sites = cast<mlir::ArrayAttr>(host->removeAttr(codegen::sitesAttrName));
  for (auto site : sites.getAsRange<mlir::ArrayAttr>())
    program.sites.push_back({cast<mlir::BoolAttr>(site[0]).getValue(),
                             cast<mlir::StringAttr>(site[1]).str(),
                             cast<mlir::StringAttr>(site[2]).str()});
  program.hostCode = take(codegen::compileNative(host, host, {}, format));
  program.deviceCode = take(backend.serialize(
      module.lookupSymbol<ModuleOp>(codegen::deviceModuleName), format));
  return program;
}

runtime::Variant Session::compileVariant(ModuleOp prim, StringRef arch,
                                         const WeightSource &weights) {
  std::unique_ptr<Backend> backend = createBackend(options.device, arch);
  OwnedModule module = prim.clone();
  legalize(*module, arch, *backend);

  // The preparation is CPU code whatever the device, and must run here and
  // wherever the variant does.
  auto prepare = module->lookupSymbol<FuncOp>(exec::prepareName);
  OwnedModule preparation = ModuleOp::create(module->getLoc());
  prepare->remove();
  preparation->push_back(prepare);
  std::unique_ptr<Backend> portable = createBackend("cpu", "x86-64");
  runtime::Variant variant{options.device, backend->getArch()};
  variant.preparation = {portable->getArch(), describe(prepare)};
  variant.preparation.signature.outputs.clear();
  variant.weights = runtime::HostMemory(
      prepare->getAttrOfType<mlir::IntegerAttr>(exec::bytesAttrName).getInt());

  run(*module, addExecPipeline);
  run(*preparation, addExecPipeline);
  variant.program = generate(*module, *backend, CodeFormat::Binary);
  variant.preparation.program =
      generate(*preparation, *portable, CodeFormat::Binary);

  std::vector<runtime::TensorView> views;
  views.reserve(variant.preparation.signature.inputs.size());
  for (const runtime::TensorSpec &weight : variant.preparation.signature.inputs)
    views.push_back(weights(weight.name));
  runtime::prepareWeights(variant, views);
  return variant;
}

runtime::Artifact braze::compile(StringRef program, const WeightSource &weights,
                                 const CompileOptions &options) {
  Session session(options);
  OwnedModule module = session.parse(program);
  session.run(*module, addPrimPipeline);
  runtime::Artifact artifact;
  artifact.entries.push_back(describe(*module->getOps<FuncOp>().begin()));
  artifact.entries.back().inputStructure = options.inputStructure;
  if (!options.outputStructure.empty())
    artifact.entries.back().outputStructure = options.outputStructure;
  for (const std::string &arch : options.archs)
    artifact.variants.push_back(session.compileVariant(*module, arch, weights));
  return artifact;
}

std::string braze::lower(StringRef program, Stage stage,
                         const CompileOptions &options) {
  Session session(options);
  StringRef arch = options.archs.front();
  std::unique_ptr<Backend> backend = createBackend(options.device, arch);
  OwnedModule module = session.parse(program);
  if (stage >= Stage::Prim)
    session.run(*module, addPrimPipeline);
  if (stage >= Stage::Legal)
    session.legalize(*module, arch, *backend);
  if (stage > Stage::Exec)
    module->lookupSymbol(exec::prepareName)->erase();
  if (stage >= Stage::Exec)
    session.run(*module, addExecPipeline);
  if (stage <= Stage::Exec)
    return print(*module);
  runtime::Program code = session.generate(
      *module, *backend,
      stage == Stage::LLVM ? CodeFormat::LLVM : CodeFormat::Assembly);
  return code.deviceCode + "\n" + code.hostCode;
}
