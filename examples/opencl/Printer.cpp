//===- Printer.cpp - Writes a function in OpenCL C ------------------------===//

#include "Printer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Support/IndentedOstream.h"
#include "llvm/ADT/StringMap.h"

#include <fmt/format.h>

using namespace braze;
namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
namespace scf = mlir::scf;

StringRef opencl::getPrelude() {
  return R"(#pragma OPENCL FP_CONTRACT OFF

void fail(global char *status, long site, long first, long second) {
  if (atomic_cmpxchg((volatile global int *)status, 0, (int)site + 1) == 0) {
    ((global long *)status)[1] = first;
    ((global long *)status)[2] = second;
  }
}
)";
}

/// Integers are held unsigned, since MLIR's wrap around. A flag is 0 or 1.
static std::string spell(Type type) {
  if (isa<LLVM::LLVMPointerType>(type))
    return "global char *";
  if (type.isF32())
    return "float";
  unsigned bits = type.getIntOrFloatBitWidth();
  return bits <= 8    ? "uchar"
         : bits == 16 ? "ushort"
         : bits == 32 ? "uint"
                      : "ulong";
}

/// In a pattern, `$0` is an operand, `%0` the same with a sign, and `T` the
/// result's type. `1u *` keeps narrow operands from becoming signed.
static StringRef findPattern(Operation *op) {
  static const llvm::StringMap<StringRef> patterns = {
      {"arith.addf", "$0 + $1"},
      {"arith.addi", "$0 + $1"},
      {"arith.andi", "$0 & $1"},
      {"arith.bitcast", "as_T($0)"},
      {"arith.divf", "$0 / $1"},
      {"arith.divsi", "%0 / %1"},
      {"arith.divui", "$0 / $1"},
      {"arith.extsi", "%0"},
      {"arith.extui", "$0"},
      {"arith.fptosi", "convert_long_sat($0)"},
      {"arith.minui", "min($0, $1)"},
      {"arith.mulf", "$0 * $1"},
      {"arith.muli", "1u * $0 * $1"},
      {"arith.negf", "-$0"},
      {"arith.ori", "$0 | $1"},
      {"arith.remsi", "%0 % %1"},
      {"arith.remui", "$0 % $1"},
      {"arith.select", "$0 ? $1 : $2"},
      {"arith.shli", "1u * $0 << $1"},
      {"arith.shrsi", "%0 >> $1"},
      {"arith.shrui", "$0 >> $1"},
      {"arith.sitofp", "%0"},
      {"arith.subf", "$0 - $1"},
      {"arith.subi", "$0 - $1"},
      {"arith.trunci", "$0"},
      {"arith.uitofp", "$0"},
      {"arith.xori", "$0 ^ $1"},
      {"llvm.intr.copysign", "copysign($0, $1)"},
      {"llvm.intr.fabs", "fabs($0)"},
      {"llvm.intr.fmuladd", "fma($0, $1, $2)"},
      {"llvm.intr.sqrt", "sqrt($0)"},
      {"llvm.load", "*(global T *)$0"},
      // The comparisons, by their predicates.
      {"eq", "$0 == $1"},
      {"ne", "$0 != $1"},
      {"oeq", "$0 == $1"},
      {"ole", "$0 <= $1"},
      {"olt", "$0 < $1"},
      {"sge", "%0 >= %1"},
      {"sgt", "%0 > %1"},
      {"sle", "%0 <= %1"},
      {"slt", "%0 < %1"},
      {"uge", "$0 >= $1"},
      {"ugt", "$0 > $1"},
      {"ule", "$0 <= $1"},
      {"ult", "$0 < $1"},
      {"une", "$0 != $1"},
  };
  return patterns.lookup(TypeSwitch<Operation *, StringRef>(op)
                             .Case<arith::CmpIOp, arith::CmpFOp>([](auto x) {
                               return stringifyEnum(x.getPredicate());
                             })
                             .Default(op->getName().getStringRef()));
}

namespace {
class Printer {
public:
  FailureOr<std::string> print(mlir::func::FuncOp function);

private:
  std::string name(Value value) {
    return fmt::format(
        "v{}", numbers.try_emplace(value, numbers.size()).first->second);
  }
  std::string declare(Value value) {
    return spell(value.getType()) + " " + name(value);
  }
  std::string withSign(Value value);
  /// Empty if the op has none.
  std::string toExpression(Operation *op);
  std::string expand(StringRef pattern, Operation *op);

  void assign(ValueRange targets, ValueRange values);
  void declareAll(ValueRange targets, ValueRange values = {});
  /// Gives `targets` what the block yields.
  void printBlock(Block &block, ValueRange targets);
  void printLoop(scf::ForOp op);
  void printLoop(scf::WhileOp op);
  void printOp(Operation *op);

  std::string text;
  llvm::raw_string_ostream stream{text};
  mlir::raw_indented_ostream out{stream};
  DenseMap<Value, unsigned> numbers;
  bool hasFailed = false;
};
} // namespace

std::string Printer::withSign(Value value) {
  if (value.getType().isInteger(1))
    return "(-" + name(value) + ")";
  return fmt::format("as_{}({})", spell(value.getType()).substr(1),
                     name(value));
}

std::string Printer::expand(StringRef pattern, Operation *op) {
  std::string result;
  for (size_t i = 0; i < pattern.size(); ++i) {
    char mark = pattern[i];
    if (i + 1 < pattern.size() && llvm::isDigit(pattern[i + 1]) &&
        (mark == '$' || mark == '%')) {
      Value operand = op->getOperand(pattern[++i] - '0');
      result += mark == '$' ? name(operand) : withSign(operand);
    } else {
      result +=
          mark == 'T' ? spell(op->getResult(0).getType()) : std::string{mark};
    }
  }
  return result;
}

std::string Printer::toExpression(Operation *operation) {
  return TypeSwitch<Operation *, std::string>(operation)
      .Case([&](arith::ConstantOp op) {
        if (auto real = dyn_cast<mlir::FloatAttr>(op.getValue()))
          return fmt::format("as_float({:#x}u)",
                             real.getValue().bitcastToAPInt().getZExtValue());
        return fmt::format(
            "{}ul",
            cast<mlir::IntegerAttr>(op.getValue()).getValue().getZExtValue());
      })
      .Case([&](LLVM::GEPOp op) {
        return expand("$0 + %1 * ", op) +
               std::to_string(op.getElemType().getIntOrFloatBitWidth() / 8);
      })
      .Case([&](LLVM::StoreOp op) {
        return "*(global " + spell(op.getValue().getType()) +
               expand(" *)$1 = $0", op);
      })
      .Case([&](mlir::func::CallOp op) {
        auto names = llvm::map_to_vector(op.getOperands(),
                                         [&](Value x) { return name(x); });
        return op.getCallee().str() + "(" + llvm::join(names, ", ") + ")";
      })
      .Default([&](Operation *op) { return expand(findPattern(op), op); });
}

void Printer::declareAll(ValueRange targets, ValueRange values) {
  for (auto [i, target] : llvm::enumerate(targets))
    out << declare(target) << (values.empty() ? "" : " = " + name(values[i]))
        << ";\n";
}

void Printer::assign(ValueRange targets, ValueRange values) {
  // Through copies, since a target may also be a value.
  for (auto [target, value] : llvm::zip(targets, values))
    out << declare(target) << "_next = " << name(value) << ";\n";
  for (Value target : targets)
    out << name(target) << " = " << name(target) << "_next;\n";
}

void Printer::printBlock(Block &block, ValueRange targets) {
  out.indent();
  for (Operation &op : block.without_terminator())
    printOp(&op);
  assign(targets, block.getTerminator()->getOperands());
  out.unindent();
}

void Printer::printLoop(scf::ForOp op) {
  declareAll(op.getRegionIterArgs(), op.getInitArgs());
  Value counter = op.getInductionVar();
  out << "for (" << declare(counter) << expand(" = $0; ", op)
      << withSign(counter) << expand(" < %1; ", op) << name(counter)
      << expand(" += $2) {\n", op);
  printBlock(*op.getBody(), op.getRegionIterArgs());
  out << "}\n";
  declareAll(op.getResults(), op.getRegionIterArgs());
}

void Printer::printLoop(scf::WhileOp op) {
  declareAll(op.getBeforeArguments(), op.getInits());
  declareAll(op.getAfterArguments());
  out << "for (;;) {\n";
  printBlock(*op.getBeforeBody(), {});
  out.indent();
  assign(op.getAfterArguments(), op.getConditionOp().getArgs());
  out << "if (!" << name(op.getConditionOp().getCondition()) << ") break;\n";
  out.unindent();
  printBlock(*op.getAfterBody(), op.getBeforeArguments());
  out << "}\n";
  declareAll(op.getResults(), op.getAfterArguments());
}

void Printer::printOp(Operation *operation) {
  TypeSwitch<Operation *>(operation)
      .Case<scf::ForOp, scf::WhileOp>([&](auto op) { printLoop(op); })
      .Case([&](scf::IfOp op) {
        declareAll(op.getResults());
        out << expand("if ($0) {\n", op);
        printBlock(*op.thenBlock(), op.getResults());
        if (op.elseBlock()) {
          out << "} else {\n";
          printBlock(*op.elseBlock(), op.getResults());
        }
        out << "}\n";
      })
      .Default([&](Operation *op) {
        std::string expression = toExpression(op);
        if (expression.empty() ||
            llvm::any_of(op->getResultTypes(), std::mem_fn(&Type::isF64))) {
          op->emitOpError("cannot be written in OpenCL C");
          hasFailed = true;
        } else if (op->getNumResults() == 0) {
          out << expression << ";\n";
        } else {
          bool isFlag = op->getResult(0).getType().isInteger(1);
          out << declare(op->getResult(0)) << " = "
              << (isFlag ? "1 & (" + expression + ")" : expression) << ";\n";
        }
      });
}

FailureOr<std::string> Printer::print(mlir::func::FuncOp function) {
  std::string offsets;
  out << "\nkernel void " << function.getName() << "("
      << declare(function.getArgument(0));
  for (Value argument : function.getArguments().drop_front()) {
    out << ", " << declare(argument);
    if (isa<LLVM::LLVMPointerType>(argument.getType())) {
      out << ", ulong " << name(argument) << "_offset";
      offsets += fmt::format("  {0} += {0}_offset;\n", name(argument));
    }
  }
  out << ") {\n" << offsets;
  printBlock(function.front(), {});
  out << "}\n";
  if (hasFailed)
    return failure();
  return text;
}

FailureOr<std::string> opencl::printKernel(mlir::func::FuncOp function) {
  return Printer().print(function);
}
