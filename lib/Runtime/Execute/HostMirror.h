//===- HostMirror.h - A tensor in the host's reach --------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_EXECUTE_HOSTMIRROR_H
#define BRAZE_RUNTIME_EXECUTE_HOSTMIRROR_H

#include "Devices/Connection.h"
#include "Strides.h"

namespace braze::runtime {

/// A tensor that is in host memory is itself. Of one on the device, this copies
/// the bytes from its first element to its last.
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

  /// Gives the tensor these elements, which are in row-major order. One on the
  /// device must have no gaps, since those would be written as well.
  void assign(const char *dense) {
    copyIntoView(view, dense);
    flush();
  }

  /// Gives the tensor what has been written to its mirror.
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
