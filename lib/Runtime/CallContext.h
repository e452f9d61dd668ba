//===- CallContext.h - The state of one running call ------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_CALLCONTEXT_H
#define BRAZE_RUNTIME_CALLCONTEXT_H

#include "Arguments.h"
#include "LoadedProgram.h"

#include <exception>

namespace braze::runtime {

/// Holds the arena, the stream and the status, and provides `BrazeServices`.
class CallContext : private BrazeCall {
public:
  explicit CallContext(const LoadedProgram &owner);
  CallContext(const CallContext &) = delete;
  CallContext &operator=(const CallContext &) = delete;
  ~CallContext();

  std::vector<OwnedTensor> run(size_t entry, const void *weights,
                               std::span<const TensorView> inputs);

private:
  struct Segment {
    int64_t address = 0, bytes = 0;
  };

  static const BrazeServices &getServices();
  /// Adapts a member to generated code, through which nothing may be thrown.
  template <auto Member, typename Result, typename... Args>
  static Result serve(BrazeCall *call, Args... arguments);

  void launch(const int64_t *table, int64_t count, const int64_t *slots);
  int64_t reserve(int64_t index, int64_t bytes);
  int64_t allocateResult(int64_t index, int64_t bytes, const int64_t *shape);
  int64_t read(int64_t source);
  void require(int64_t value, int64_t site, int64_t first, int64_t second);

  const LoadedProgram &owner;
  const BrazeDriver &driver;
  BrazeStream *stream = nullptr;
  const Signature *signature = nullptr;
  Arguments arguments;
  std::vector<Segment> segments;
  std::vector<int64_t> words;
  std::vector<OwnedTensor> results;
  std::exception_ptr failure;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_CALLCONTEXT_H
