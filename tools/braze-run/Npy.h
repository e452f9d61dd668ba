//===- Npy.h - NumPy's .npy files -------------------------------*- C++ -*-===//

#ifndef BRAZE_BRAZE_RUN_NPY_H
#define BRAZE_BRAZE_RUN_NPY_H

#include "braze/Runtime/Model.h"

#include <istream>

namespace braze {

struct NpyArray {
  /// Reads versions 1 to 3, in either order of axes and of bytes. Throws an
  /// `Error` that gives the cause.
  static NpyArray read(const std::string &path);
  /// The same for a stream with `left` bytes; errors call it `path`.
  static NpyArray parse(const std::string &path, std::istream &file,
                        int64_t left);

  runtime::TensorView getView() const {
    return {bytes.data(), dtype, shape, strides};
  }

  DType dtype;
  std::vector<int64_t> shape, strides;
  runtime::HostMemory bytes;
};

void writeNpy(const std::string &path, const runtime::OwnedTensor &tensor);

} // namespace braze

#endif // BRAZE_BRAZE_RUN_NPY_H
