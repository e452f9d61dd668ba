//===- DirectCall.h - Calls a model with no Python in between ---*- C++ -*-===//

#ifndef BRAZE_DIRECTCALL_H
#define BRAZE_DIRECTCALL_H

#include "DLPack.h"

namespace braze::python {

/// Passes tensors through DLPack's table of C functions, for a library that has
/// one. That spares a small model most of the cost of a call.
class DirectCall {
public:
  /// `model` must outlive this.
  DirectCall(const runtime::Model &model, size_t entry)
      : model(model), entry(entry) {}

  /// Returns the results as a tuple. Returns None without running the model
  /// unless all arguments are plain host tensors of one library with that
  /// table.
  pybind11::object operator()(const pybind11::tuple &arguments);

private:
  bool adopt(PyTypeObject *candidate);

  const runtime::Model &model;
  size_t entry;
  /// `parameter` is the one subclass of `type` that is known to be plain.
  pybind11::object type, parameter, isNegated;
  const DLPackExchangeAPI *exchange = nullptr;
};

} // namespace braze::python

#endif // BRAZE_DIRECTCALL_H
