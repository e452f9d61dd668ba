//===- DeviceTensor.h - A tensor in a device's memory -----------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_DEVICETENSOR_H
#define BRAZE_RUNTIME_DEVICETENSOR_H

#include "braze/Runtime/Model.h"

namespace braze::runtime {

/// A contiguous tensor in device memory, for callers without a device allocator
/// of their own. It keeps its device open.
class DeviceTensor {
public:
  /// Allocates uninitialized memory on `model`'s device. It evicts no other
  /// model, so it may be used inside `CallOptions::allocateResult`.
  DeviceTensor(const Model &model, DType dtype, std::span<const int64_t> shape);
  /// Copies a tensor from the host.
  DeviceTensor(const Model &model, const TensorView &source);
  /// Copies `source` by way of the host, after the work in the caller's
  /// `queue`.
  DeviceTensor(const DeviceTensor &source, int64_t queue);
  DeviceTensor(const DeviceTensor &) = delete;
  DeviceTensor &operator=(const DeviceTensor &) = delete;
  ~DeviceTensor();

  std::string getDeviceName() const;
  /// Throws an `Error` if the tensor was lost with its device.
  TensorView getView() const;
  /// Copies after the work that is already in the caller's `queue`.
  OwnedTensor copyToHost(int64_t queue) const;
  /// Has the caller's `queue` wait for the calls that have been made so far.
  void handOver(int64_t queue) const;

private:
  struct Storage;

  void upload(const HostMemory &dense);

  SharedDevice &device;
  DType dtype;
  std::vector<int64_t> shape;
  std::unique_ptr<Storage> storage;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_DEVICETENSOR_H
