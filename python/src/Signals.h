//===- Signals.h - Lets Ctrl-C reach native work ----------------*- C++ -*-===//

#ifndef BRAZE_PYTHON_SRC_SIGNALS_H
#define BRAZE_PYTHON_SRC_SIGNALS_H

#include <pybind11/pybind11.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace braze::python {

/// A `Poll`, for work that has released the GIL.
inline void checkSignals() {
  // Only the main thread runs Python's handlers. glibc 2.28 has no `gettid`.
  if (syscall(SYS_gettid) != getpid())
    return;
  pybind11::gil_scoped_acquire acquire;
  if (PyErr_CheckSignals())
    throw pybind11::error_already_set();
}

} // namespace braze::python

#endif // BRAZE_PYTHON_SRC_SIGNALS_H
