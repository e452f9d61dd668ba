//===- CpuBackend.h - The back end for processors ---------------*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CPU_CPUBACKEND_H
#define BRAZE_BACKENDS_CPU_CPUBACKEND_H

namespace braze::cpu {

/// Makes the device "cpu" known, and registers its passes.
void registerBackend();

} // namespace braze::cpu

#endif // BRAZE_BACKENDS_CPU_CPUBACKEND_H
