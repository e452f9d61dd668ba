//===- Session.cpp - One compilation's context and diagnostics ------------===//

#include "Session.h"

#include "braze/Compiler/Pipelines.h"
#include "braze/Dialect/Prim/IR/Prim.h"
#include "braze/Support/Limits.h"
#include "braze/Support/SizeConditions.h"
#include "braze/Transforms/Layers.h"
#include "braze/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FileSystem.h"

#include <fstream>

using namespace braze;

Session::Session(const std::vector<Source> &sources,
                 const CompileOptions &options)
    : sources(sources), options(options), supervisor(context, options.poll) {
  mlir::DialectRegistry registry;
  registerCompiler(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler([this](mlir::Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error)
      problems.push_back(Problem::fromDiagnostic(diagnostic));
  });
  if (sources.empty() || options.archs.empty())
    throw Error(Error::Kind::Input,
                "expected at least one method and one architecture");
}

std::string Session::print(ModuleOp module) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module.print(stream, mlir::OpPrintingFlags().enableDebugInfo());
  return text;
}

void Session::begin(StringRef stage) const {
  if (options.onStage)
    options.onStage(stage.str());
}

void Session::dump(ModuleOp module, const Twine &name) const {
  if (options.dumpDirectory.empty())
    return;
  std::string path = (options.dumpDirectory + "/" + name + ".mlir").str();
  if (llvm::sys::fs::create_directories(options.dumpDirectory) ||
      !(std::ofstream(path) << print(module)).flush())
    throw Error(Error::Kind::Artifact, "cannot write " + path);
}

static void requireRanges(mlir::func::FuncOp function,
                          ArrayRef<SizeRange> ranges) {
  if (ranges.empty())
    return;
  auto builder = OpBuilder::atBlockBegin(&function.front());
  mlir::NamedAttrList attributes;
  for (const auto &[symbol, least, most, hint] : ranges) {
    attributes.set(symbol, builder.getAttr<prim::RangeAttr>(least, most, hint));
    Size size = prim::getSizeTable(function.getContext()).getSymbol(symbol);
    auto require = [&](Size condition) {
      std::string message =
          "dynamic_shapes needs " + describeCondition(condition) + ", got {}";
      prim::RequireOp::create(builder, builder.getUnknownLoc(),
                              prim::Blame::Input, condition, message, size)
          ->setAttr(prim::declaredAttrName, builder.getUnitAttr());
    };
    if (least && *least > 0)
      require(size - *least);
    if (most)
      require(*most - size);
  }
  function->setAttr(prim::rangesAttrName,
                    attributes.getDictionary(function.getContext()));
}

OwnedModule Session::parse() {
  OwnedModule all = ModuleOp::create(mlir::UnknownLoc::get(&context));
  for (const Source &source : sources) {
    if (std::optional<std::string> excess = limits::findExcess(source.text)) {
      all->emitError(*excess);
      continue;
    }
    OwnedModule one = mlir::parseSourceString<ModuleOp>(source.text, &context);
    if (!one)
      continue;
    Block *body = one->getBody();
    if (!llvm::hasSingleElement(*body) ||
        !isa<mlir::func::FuncOp>(body->front())) {
      one->emitError("expected exactly one function");
      continue;
    }
    auto function = cast<mlir::func::FuncOp>(body->front());
    requireRanges(function, source.ranges);
    function->moveBefore(all->getBody(), all->getBody()->end());
  }
  // What does not parse is the caller's mistake.
  for (Problem &problem : problems) {
    problem.kind = Problem::Kind::Invalid;
    problem.op = "reading the MLIR";
  }
  check(success(problems.empty()));
  dump(*all, "aten");
  return all;
}

Resolver Session::getResolver() {
  auto contain = [this]<typename Result, typename... Args>(
                     std::function<Result(Args...)> &function) {
    if (!function)
      return;
    function = [this, inner = function](Args... arguments) {
      try {
        if (!interruption)
          return inner(arguments...);
      } catch (...) {
        interruption = std::current_exception();
      }
      return Result();
    };
  };
  Resolver resolver = options.resolver;
  contain(resolver.knows);
  contain(resolver.resolve);
  return resolver;
}

OwnedModule Session::toPrim() {
  begin("prim");
  OwnedModule module = parse();
  advance(*module, "prim", "", [&](mlir::OpPassManager &passes) {
    addPrimPipeline(passes, getResolver());
  });
  auto mark = mlir::UnitAttr::get(&context);
  llvm::StringSet<> exact;
  decltype(Source::weightBounds) bounds;
  for (auto [function, source] :
       llvm::zip(module->getOps<mlir::func::FuncOp>(), sources)) {
    for (unsigned input : source.expendableInputs)
      function.setArgAttr(input, prim::expendableAttrName, mark);
    exact.insert_range(source.exactWeights);
    bounds.insert(source.weightBounds.begin(), source.weightBounds.end());
    if (!source.plans.empty())
      function->setAttr(plansAttrName,
                        mlir::Builder(&context).getStrArrayAttr(
                            llvm::to_vector_of<StringRef>(source.plans)));
  }
  module->walk([&](prim::WeightOp op) {
    if (exact.contains(op.getName()))
      op->setAttr(exactAttrName, mark);
    if (auto found = bounds.find(op.getName().str()); found != bounds.end())
      op->setAttr(boundsAttrName,
                  mlir::DenseI64ArrayAttr::get(&context, found->second));
  });
  return module;
}

void Session::advance(ModuleOp module, StringRef stage, StringRef prefix,
                      function_ref<void(mlir::OpPassManager &)> addPasses) {
  mlir::PassManager passes(&context);
  passes.enableVerifier(options.verifiesEachPass);
  addPasses(passes);
  LogicalResult result = failure();
  auto run = [&] { result = passes.run(module); };
  // The prim stage calls the resolver, which may have thread-local state as
  // PyTorch does. That stage therefore stays on the caller's thread.
  if (stage == "prim")
    run();
  else
    supervisor.watch(run);
  check(result);
  check(mlir::verify(module));
  dump(module, prefix + stage);
}

std::string Session::emit(function_ref<FailureOr<std::string>()> makeCode) {
  FailureOr<std::string> code;
  supervisor.watch([&] { code = makeCode(); });
  check(code);
  return code.value_or("");
}

void Session::check(LogicalResult result) {
  if (interruption)
    std::rethrow_exception(interruption);
  supervisor.expectWhole();
  if (succeeded(result))
    return;
  for (const Problem &problem : problems)
    if (problem.kind == Problem::Kind::Storage)
      throw Error(Error::Kind::Artifact, problem.op + ": " + problem.reason);
  CompileError error(std::exchange(problems, {}));
  if (llvm::all_of(error.problems, [](const Problem &problem) {
        return problem.kind == Problem::Kind::Internal;
      }))
    error.reproducer = writeReproducer();
  throw std::move(error);
}

/// Writes the input program and the whole pipeline to a file. A program that
/// needs the resolver is written at the prim stage. Returns the file's path, or
/// an empty string if it cannot be written.
std::string Session::writeReproducer() {
  llvm::SmallString<128> path;
  llvm::sys::fs::createUniquePath("braze-reproducer-%%%%%%%%.mlir", path,
                                  /*MakeAbsolute=*/true);
  // The temporary folder is shared, so only the user may read the file.
  if (llvm::sys::fs::createUniqueFile(std::string(path), path,
                                      llvm::sys::fs::owner_read |
                                          llvm::sys::fs::owner_write))
    return {};
  std::ofstream file(path.c_str());
  codegen::BackendOptions first = options.backend;
  first.arch =
      codegen::Backend::expandArchs(first.device, options.archs).front();
  std::string device = "{" + first.str() + "}";
  auto backend = llvm::expectedToOptional(codegen::Backend::create(first));
  StringRef joining = backend && (*backend)->joinsMaps() ? "{join-maps}" : "";
  auto convert = [&](const Resolver &resolver) {
    OwnedModule module = parse();
    mlir::PassManager passes(&context);
    addPrimPipeline(passes, resolver);
    bool isConverted = succeeded(passes.run(*module));
    problems.clear();
    return isConverted ? std::move(module) : nullptr;
  };
  OwnedModule resolved = convert({}) ? nullptr : convert(getResolver());
  file << print(resolved ? *resolved : *parse())
       << "{-# external_resources: { mlir_reproducer: { verify_each: true, "
          "pipeline:\n"
       << "\"builtin.module(braze-to-prim,braze-to-legal" << device
       << ",braze-to-exec" << joining.str() << ",braze-to-code" << device
       << ")\" } } #-}\n";
  return file.flush() ? std::string(path) : std::string();
}
