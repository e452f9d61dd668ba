//===- LoadedProgram.h - A program that is ready to call --------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_LOADEDPROGRAM_H
#define BRAZE_RUNTIME_LOADEDPROGRAM_H

#include "SharedObject.h"
#include "braze/Runtime/Driver.h"
#include "braze/Runtime/Model.h"

#include <mutex>

namespace braze::runtime {

class CallContext;

/// Refers to its driver and program, which must outlive it.
class LoadedProgram {
public:
  LoadedProgram(const BrazeDriver &driver, const Program &program,
                std::vector<Signature> signatures, int64_t threads);
  LoadedProgram(const LoadedProgram &) = delete;
  LoadedProgram &operator=(const LoadedProgram &) = delete;
  ~LoadedProgram();

  std::vector<OwnedTensor> run(size_t entry, const void *weights,
                               std::span<const TensorView> inputs);

private:
  friend class CallContext;

  const BrazeDriver &driver;
  const Program &program;
  std::vector<Signature> signatures;
  int64_t threads;
  SharedObject hostCode;
  std::vector<BrazeEntry *> entries;
  BrazeKernels *kernels = nullptr;

  std::mutex mutex;
  /// Each call borrows one, so concurrent calls share nothing that changes.
  std::vector<std::unique_ptr<CallContext>> idle;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_LOADEDPROGRAM_H
