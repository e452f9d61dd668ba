//===- HostMirror.h - A tensor in the host's reach --------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_EXECUTE_HOSTMIRROR_H
#define BRAZE_RUNTIME_EXECUTE_HOSTMIRROR_H

#include "Devices/Connection.h"
#include "Strides.h"

namespace braze::runtime {

/// Gives the host access to a tensor. A host tensor is used directly. For a
/// device tensor, the bytes from its first element to its last are copied.
class HostMirror {
public:
  HostMirror(Stream &stream, const TensorView &tensor)
      : stream(stream), view(tensor) {
    if (!tensor.isOnDevice)
      return;
    isCopy = true;
    view.isOnDevice = false;
    auto [low, high] = getExtent(tensor);
    origin = low;
    copy = HostMemory(high - low);
    stream.copyToHost(copy.data(), low, copy.size());
    view.data = copy.data() + (reinterpret_cast<int64_t>(tensor.data) - low);
  }

  const TensorView &get() const { return view; }

  /// Overwrites the tensor with row-major elements. A device tensor must have
  /// no gaps, since those would be written as well.
  void assign(const char *dense) {
    copyIntoView(view, dense);
    flush();
  }

  /// Copies the mirror back to the device tensor.
  void flush() {
    if (!isCopy)
      return;
    stream.copyToDevice(origin, copy.data(), copy.size());
    stream.finish();
  }

private:
  Stream &stream;
  TensorView view;
  HostMemory copy;
  int64_t origin = 0;
  bool isCopy = false;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_EXECUTE_HOSTMIRROR_H
