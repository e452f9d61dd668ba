//===- Files.cpp - Reads TorchScript's archives and its textual IR --------===//

#include "Arguments.h"
#include "braze/Support/Limits.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

#include <caffe2/serialize/in_memory_adapter.h>
#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/irparser.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/import_read.h>

using namespace braze;
using namespace braze::torchscript;
using llvm::StringRef;
namespace jit = torch::jit;

/// Runs `action`. If libtorch throws, rethrows with `context` followed by the
/// first sentence of libtorch's message.
static auto explain(const char *context, const auto &action) {
  std::string reason;
  try {
    return action();
  } catch (const c10::Error &error) {
    reason = error.what_without_backtrace();
  } catch (const std::exception &error) {
    reason = error.what();
  }
  if (StringRef(reason).contains("INTERNAL ASSERT"))
    reason = "it holds something other than TorchScript expects";
  throw std::runtime_error(context + StringRef(reason)
                                         .trim()
                                         .split("\n")
                                         .first.split(". ")
                                         .first.rtrim(": ")
                                         .str());
}

//===----------------------------------------------------------------------===//
// Archives
//===----------------------------------------------------------------------===//

/// The inputs on which the method was traced, if the archive has them.
static std::vector<c10::IValue>
readExamples(caffe2::serialize::PyTorchStreamReader &reader,
             const std::string &method) {
  if (!reader.hasRecord("traced_inputs.pkl"))
    return {};
  c10::impl::GenericDict all =
      jit::readArchiveAndTensors("traced_inputs", "", "", std::nullopt,
                                 std::nullopt, at::kCPU, reader)
          .toGenericDict();
  return all.contains(method) ? all.at(method).toListRef().vec()
                              : std::vector<c10::IValue>();
}

static Imported importArchive(StringRef bytes, const std::string &name,
                              llvm::ArrayRef<std::string> arguments) {
  auto source = std::make_shared<caffe2::serialize::MemoryReadAdapter>(
      bytes.data(), bytes.size());
  std::vector<c10::IValue> examples;
  std::optional<jit::Module> module =
      explain("cannot read the archive: ", [&]() -> std::optional<jit::Module> {
        caffe2::serialize::PyTorchStreamReader reader(source);
        if (!reader.hasRecord("constants.pkl"))
          return std::nullopt;
        examples = readExamples(reader, name);
        return jit::load(source, at::kCPU);
      });
  if (!module)
    throw std::runtime_error(
        "the archive holds no TorchScript, as one from torch.save() or "
        "torch.export does not; write it with torch.jit.save()");

  std::optional<jit::Method> method = module->find_method(name);
  if (!method) {
    std::vector<std::string> names;
    for (const jit::Method &other : module->get_methods())
      names.push_back(other.name());
    throw std::runtime_error(
        "the module has no method '" + name + "'; it has " +
        (names.empty() ? "none" : llvm::join(names, ", ")));
  }
  c10::ClassTypePtr type = module->type();
  if (name == "forward" &&
      !(type->getForwardHooks().empty() && type->getForwardPreHooks().empty()))
    throw std::runtime_error("the module has forward hooks, which importing "
                             "its forward would drop");
  return explain("", [&] {
    Request request{name, &method->function(), {module->_ivalue()}};
    addArguments(request, arguments, examples);
    return import(request);
  });
}

//===----------------------------------------------------------------------===//
// Text
//===----------------------------------------------------------------------===//

static void listNodes(jit::Block &block, std::vector<jit::Node *> &nodes) {
  for (jit::Node *node : block.nodes()) {
    nodes.push_back(node);
    for (jit::Block *inner : node->blocks())
      listNodes(*inner, nodes);
  }
}

/// Gives each node its line in `text`, which libtorch's parser does not keep.
static void locateNodes(jit::Graph &graph, const std::string &text,
                        const std::string &fileName) {
  llvm::Regex definition("^([^#]*=)? *[[:alnum:]_]+::");
  std::vector<size_t> starts;
  for (StringRef line : llvm::split(text, '\n'))
    if (definition.match(line))
      starts.push_back(line.data() - text.data());
  std::vector<jit::Node *> nodes;
  listNodes(*graph.block(), nodes);
  if (nodes.size() != starts.size())
    return;
  auto source = std::make_shared<jit::Source>(text, fileName, 1);
  for (auto [node, start] : llvm::zip(nodes, starts))
    node->setSourceRange({source, start, start + 1});
}

/// libtorch prints some things that its parser does not read: an `=` before a
/// node without results, and the scope after a traced one.
static std::string toParsable(StringRef printed) {
  printed.consume_front("\xEF\xBB\xBF");
  llvm::Regex assignment("^((  )*) ?= "), scope("\\), scope: .*");
  std::string text;
  for (StringRef line : llvm::split(printed, '\n'))
    text += scope.sub(")", assignment.sub("\\1", line.rtrim('\r'))) + "\n";
  return text;
}

/// libtorch's parser recurses, for brackets and for indented blocks.
static void expectWithinLimits(StringRef text) {
  // A block and the nodes in it are each indented by two more spaces.
  constexpr size_t indentOfLevel = 4;
  if (std::optional<std::string> excess = limits::findExcess(text))
    throw std::runtime_error(*excess);
  for (StringRef line : llvm::split(text, '\n'))
    if (line.size() - line.ltrim().size() > indentOfLevel * limits::textDepth)
      throw std::runtime_error(
          "the graph's blocks are nested deeper than the limit of " +
          std::to_string(limits::textDepth));
}

static Imported importText(StringRef bytes, const std::string &fileName,
                           const std::string &name,
                           llvm::ArrayRef<std::string> arguments) {
  expectWithinLimits(bytes);
  std::string text = toParsable(bytes);
  if (!llvm::Regex("^ *graph *\\(", llvm::Regex::Newline).match(text))
    throw std::runtime_error(
        "the file is neither an archive from torch.jit.save(), nor a graph in "
        "TorchScript's textual IR, as UTF-8");
  // The parser would make up the values of a tensor that is not written out.
  if (llvm::Regex("^[^#]*(value=<Tensor>|: __torch__\\.)", llvm::Regex::Newline)
          .match(text))
    throw std::runtime_error(
        "the graph refers to a module or a tensor that its text does not hold; "
        "pass the archive from torch.jit.save()");
  auto graph = std::make_shared<jit::Graph>();
  explain("cannot parse the graph: ", [&] {
    jit::parseIR(text, graph.get(), /*parse_tensor_constants=*/true);
  });
  locateNodes(*graph, text, fileName);
  if (graph->outputs().size() != 1) {
    jit::Node *tuple = graph->appendNode(graph->createTuple(graph->outputs()));
    graph->block()->removeAllOutputs();
    graph->registerOutput(tuple->output());
  }
  return explain("", [&] {
    jit::GraphFunction function(name, graph, nullptr);
    Request request{name, &function};
    addArguments(request, arguments, {});
    return import(request);
  });
}

Imported torchscript::importFile(std::string_view bytes,
                                 const std::string &fileName,
                                 const std::string &method,
                                 const std::vector<std::string> &arguments) {
  return bytes.starts_with("PK")
             ? importArchive(bytes, method, arguments)
             : importText(bytes, fileName, method, arguments);
}
