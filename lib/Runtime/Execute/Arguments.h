//===- Arguments.h - Binds a call's inputs ----------------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_EXECUTE_ARGUMENTS_H
#define BRAZE_RUNTIME_EXECUTE_ARGUMENTS_H

#include "Devices/Connection.h"
#include "braze/Runtime/Artifact.h"
#include "braze/Runtime/Tensor.h"

namespace braze::runtime {

struct DeviceState;

/// The arguments of an entry point, as `BrazeEntry` describes them.
class Arguments {
public:
  explicit Arguments(Stream &stream, BrazeKernels *kernels)
      : stream(stream), kernels(kernels) {}

  /// Throws an `Error` unless each of `inputs` fits the signature. One that is
  /// not on the device, contiguous and aligned is copied.
  void bind(const Signature &signature, int64_t weights,
            std::span<const TensorView> inputs,
            std::span<const DeviceState> state);
  const int64_t *data() const { return words.data(); }
  /// The device address of an input, or of a piece of state, which is numbered
  /// after the inputs.
  int64_t getAddress(int64_t tensor) const { return words[1 + tensor]; }

private:
  void check(const TensorSpec &spec, const TensorView &input);
  int64_t place(const TensorView &input, DeviceBuffer &copy);

  Stream &stream;
  BrazeKernels *kernels;
  std::vector<int64_t> words;
  std::vector<std::pair<std::string_view, int64_t>> symbols;
  /// A staging buffer for each input, kept so that later calls need not
  /// allocate.
  std::vector<DeviceBuffer> copies;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_EXECUTE_ARGUMENTS_H
