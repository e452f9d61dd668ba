//===- CodeCache.h - Code that has been compiled before ---------*- C++ -*-===//

#ifndef BRAZE_COMPILER_CODECACHE_H
#define BRAZE_COMPILER_CODECACHE_H

#include "braze/Codegen/Backend.h"
#include "braze/Compiler/Compiler.h"

#include <filesystem>

namespace braze {

/// One program's place in the cache, whose entries are `.braze` files without
/// weights. Each is replaced atomically, so processes need no lock. A cache
/// that cannot be used is no error.
class CodeCache {
public:
  /// `program` is of the prim stage, so that the key covers what the resolver
  /// has answered.
  CodeCache(const CompileOptions &options, ModuleOp program,
            ArrayRef<std::unique_ptr<codegen::Backend>> backends);

  /// Fills `result` from a valid entry, and returns whether there was one.
  bool load(Compiled &result) const;
  /// Stores the variants and their figures in the report. The least recently
  /// used entries are evicted to make room.
  void store(const Compiled &result) const;

private:
  void prune() const;

  const CompileOptions &options;
  std::string key;
  /// Empty if the cache is off.
  std::filesystem::path path;
};

} // namespace braze

#endif // BRAZE_COMPILER_CODECACHE_H
