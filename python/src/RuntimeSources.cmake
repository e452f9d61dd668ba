# The sources of the extension `_runtime`, which the GPU bundle builds too.
set(runtime_sources Capsules.cpp DirectCall.cpp Generation.cpp PeakRates.cpp RuntimeModule.cpp)
list(TRANSFORM runtime_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
