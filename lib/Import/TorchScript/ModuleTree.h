//===- ModuleTree.h - The attributes that calls may change ------*- C++ -*-===//

#ifndef BRAZE_IMPORT_TORCHSCRIPT_MODULETREE_H
#define BRAZE_IMPORT_TORCHSCRIPT_MODULETREE_H

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/StringSet.h"

#include <ATen/core/ivalue.h>

namespace braze::torchscript {

/// A module and all of its submodules. It scans all of their methods, so every
/// entry point of a model gets the same answers.
class ModuleTree {
public:
  /// The tree is empty unless `root` is a module.
  explicit ModuleTree(const c10::IValue &root);

  /// Whether some method may assign the attribute, or change what it holds.
  bool mayChange(const c10::ivalue::Object &module,
                 const std::string &name) const;
  /// The attribute's first path from the root.
  std::string getPath(const c10::ivalue::Object &module,
                      const std::string &name) const;
  /// Whether `container` is held by the tree, and in one place only.
  bool owns(const c10::IValue &container) const;

private:
  void add(const c10::IValue &value, const std::string &prefix);

  /// Each module's path, with a trailing dot unless it is empty.
  llvm::DenseMap<const c10::ivalue::Object *, std::string> prefixes;
  llvm::DenseMap<const void *, int> holderCounts;
  llvm::DenseSet<const c10::ClassType *> scanned;
  llvm::StringSet<> assigned;
};

} // namespace braze::torchscript

#endif // BRAZE_IMPORT_TORCHSCRIPT_MODULETREE_H
