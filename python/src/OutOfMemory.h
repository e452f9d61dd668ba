//===- OutOfMemory.h - std::bad_alloc as one of Braze's errors --*- C++ -*-===//

#ifndef BRAZE_PYTHON_SRC_OUTOFMEMORY_H
#define BRAZE_PYTHON_SRC_OUTOFMEMORY_H

#include "braze/Runtime/Error.h"

#include <exception>

namespace braze::python {

/// Each extension registers this as a local translator, so that other
/// libraries' `std::bad_alloc` is left alone.
inline void translateBadAlloc(std::exception_ptr pending) {
  try {
    std::rethrow_exception(std::move(pending));
  } catch (const std::bad_alloc &) {
    throw Error(Error::Kind::DeviceMemory, "the host is out of memory");
  }
}

} // namespace braze::python

#endif // BRAZE_PYTHON_SRC_OUTOFMEMORY_H
