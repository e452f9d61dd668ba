//===- Generation.h - The bindings of language models -----------*- C++ -*-===//

#ifndef BRAZE_GENERATION_H
#define BRAZE_GENERATION_H

#include <pybind11/pybind11.h>

namespace braze::python {

void bindGeneration(pybind11::module_ &module);

} // namespace braze::python

#endif // BRAZE_GENERATION_H
