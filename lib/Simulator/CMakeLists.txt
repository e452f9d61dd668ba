# A program has the device "sim" only if it links this.
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_library(BrazeSimulator INTERFACE)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(BrazeSimulator OBJECT ${sources})
target_include_directories(BrazeSimulator PRIVATE ../Runtime)
target_link_libraries(BrazeSimulator PRIVATE BrazeRuntimeObjects)

# A fiber's last calls never return, so they would overflow ThreadSanitizer's
# record of the call stack. Accesses are still checked.
if(BRAZE_SANITIZE MATCHES thread)
  target_compile_options(BrazeSimulator PRIVATE "SHELL:-mllvm -tsan-instrument-func-entry-exit=0")
endif()
