//===- PeakRates.h - How fast this machine's cores can go -------*- C++ -*-===//

#ifndef BRAZE_PEAKRATES_H
#define BRAZE_PEAKRATES_H

#include <cstdint>

namespace braze::python {

/// The float32 operations a second that `threads` reach together, with the
/// widest vectors. A multiply-add counts two.
double measurePeakOperations(int64_t threads);

/// The bytes a second at which `threads` read a buffer of this size again and
/// again, from the nearest cache that holds it.
double measurePeakBandwidth(int64_t threads, int64_t bytes);

} // namespace braze::python

#endif // BRAZE_PEAKRATES_H
