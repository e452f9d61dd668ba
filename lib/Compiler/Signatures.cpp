//===- Signatures.cpp - A function, as a model's file records it ----------===//

#include "Signatures.h"

#include "braze/Conversion/Passes.h"
#include "braze/Dialect/Prim/IR/Prim.h"

using namespace braze;
using mlir::func::FuncOp;

runtime::TensorSpec braze::describeTensor(Type type, Attribute name,
                                          const Twine &defaultName) {
  auto tensor = cast<prim::TensorType>(type);
  auto given = llvm::dyn_cast_if_present<mlir::StringAttr>(name);
  runtime::TensorSpec spec{given ? given.str() : defaultName.str(),
                           tensor.getDType()};
  for (Size size : tensor.getDims())
    spec.shape.push_back(size.isConstant() ? runtime::Dimension{size.getValue()}
                                           : runtime::Dimension{0, size.str()});
  return spec;
}

static void joinPairs(runtime::TensorSpec &spec, Attribute isComplex) {
  if (!isComplex || spec.shape.empty() || spec.shape.back().size != 2 ||
      (spec.dtype != DType::Float32 && spec.dtype != DType::Float64))
    return;
  spec.shape.pop_back();
  spec.dtype = getComplexType(spec.dtype);
}

std::pair<runtime::Signature, std::vector<runtime::TensorSpec>>
braze::describeFunction(FuncOp function) {
  runtime::Signature signature{function.getName().str()};
  std::vector<runtime::TensorSpec> state;
  for (auto [i, type] : llvm::enumerate(function.getArgumentTypes()))
    (function.getArgAttr(i, prim::stateAttrName) ? state : signature.inputs)
        .push_back(describeTensor(type,
                                  function.getArgAttr(i, prim::nameAttrName),
                                  "input" + Twine(i)));
  for (auto [i, type] : llvm::enumerate(function.getResultTypes())) {
    if (auto target = function.getResultAttrOfType<mlir::IntegerAttr>(
            i, prim::writesAttrName))
      signature.writes.push_back(target.getInt());
    else
      signature.outputs.push_back(
          describeTensor(type, function.getResultAttr(i, prim::nameAttrName),
                         "output" + Twine(i)));
  }
  for (auto [i, spec] : llvm::enumerate(signature.inputs))
    joinPairs(spec, function.getArgAttr(i, complexAttrName));
  for (auto [i, spec] : llvm::enumerate(signature.outputs))
    joinPairs(spec, function.getResultAttr(i, complexAttrName));
  if (auto structure = function->getAttrOfType<mlir::StringAttr>(
          prim::resultStructureAttrName))
    signature.outputStructure = structure.str();
  signature.needsContiguousInputs = function->hasAttr(prim::contiguousAttrName);
  return {signature, state};
}

runtime::StoredTensor braze::makeState(const runtime::TensorSpec &spec,
                                       Attribute initial,
                                       const WeightSource &weights) {
  if (auto name = llvm::dyn_cast_if_present<mlir::StringAttr>(initial);
      name || !initial)
    return runtime::storeTensor(spec, weights(name ? name.str() : spec.name));
  runtime::StoredTensor tensor{spec, std::string(spec.countBytes(), '\0')};
  // Only scalar state starts non-zero. A bool takes the integer's low byte.
  auto real = dyn_cast<mlir::FloatAttr>(initial);
  auto bits = real ? std::bit_cast<int64_t>(real.getValueAsDouble())
                   : cast<mlir::IntegerAttr>(initial).getInt();
  std::memcpy(tensor.bytes.data(), &bits,
              std::min(sizeof(bits), tensor.bytes.size()));
  return tensor;
}
