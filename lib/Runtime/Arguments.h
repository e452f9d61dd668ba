//===- Arguments.h - Checks and stages a call's inputs ----------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_ARGUMENTS_H
#define BRAZE_RUNTIME_ARGUMENTS_H

#include "braze/Runtime/Model.h"

namespace braze::runtime {

/// The arguments of an entry point, as `BrazeEntry` describes them.
class Arguments {
public:
  /// Throws an `Error` unless each of `inputs` fits the signature. One that is
  /// not contiguous and aligned is copied.
  void bind(const Signature &signature, const void *weights,
            std::span<const TensorView> inputs);

  const int64_t *data() const { return words.data(); }

private:
  void check(const TensorSpec &spec, const TensorView &input);

  std::vector<int64_t> words;
  std::vector<std::pair<std::string_view, int64_t>> symbols;
  /// By input; kept, so that later calls need not allocate.
  std::vector<HostMemory> copies;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_ARGUMENTS_H
