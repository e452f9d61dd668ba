//===- SharedObject.h - Native code loaded from memory ----------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_SYSTEM_SHAREDOBJECT_H
#define BRAZE_RUNTIME_SYSTEM_SHAREDOBJECT_H

#include "File.h"

#include <string>

namespace braze::runtime {

class SharedObject {
public:
  /// Throws an `Error` if the bytes do not load.
  explicit SharedObject(std::string_view bytes);
  SharedObject(const SharedObject &) = delete;
  SharedObject &operator=(const SharedObject &) = delete;
  ~SharedObject();

  /// Throws an `Error` if the symbol is missing.
  template <typename Function>
  Function *find(const std::string &name) const {
    return reinterpret_cast<Function *>(findSymbol(name));
  }

private:
  void *findSymbol(const std::string &name) const;

  /// Stays open, since `dlopen` caches by path: if the descriptor's number were
  /// reused, it would return another model's code.
  File file;
  void *handle = nullptr;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_SYSTEM_SHAREDOBJECT_H
