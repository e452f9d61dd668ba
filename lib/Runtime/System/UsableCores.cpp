//===- UsableCores.cpp - How many threads can run at once -----------------===//

#include "CpuQuota.h"
#include "braze/Runtime/Devices.h"

#include <sched.h>

#include <algorithm>
#include <thread>

using namespace braze;

int64_t runtime::countUsableCores() {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof(allowed), &allowed)
                      ? std::thread::hardware_concurrency()
                      : CPU_COUNT(&allowed);
  return std::clamp<int64_t>(cores, 1, findCpuQuota());
}
