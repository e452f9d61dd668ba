# Builds only what runs a saved model, from the sources and headers in a bundle.
cmake_minimum_required(VERSION 3.18)
project(BrazeGpuCheck LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/braze)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_FLAGS_DEBUG "-O0")

find_package(Threads REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

include_directories(include)
include_directories(SYSTEM third_party/include)
add_compile_definitions(FMT_HEADER_ONLY)

file(GLOB_RECURSE sources lib/Runtime/*.cpp lib/Simulator/*.cpp)
add_library(BrazeRuntime SHARED ${sources})
target_include_directories(BrazeRuntime PRIVATE lib/Runtime)
target_precompile_headers(BrazeRuntime PRIVATE
  <algorithm> <filesystem> <functional> <map> <memory> <mutex> <fmt/format.h>)
# By its full name, since only zlib's development package has libz.so.
target_link_libraries(BrazeRuntime PRIVATE Threads::Threads -l:libz.so.1 ${CMAKE_DL_LIBS})
# Its threads may still be running when a host program unloads it.
target_link_options(BrazeRuntime PRIVATE LINKER:-z,nodelete)

include(python/src/RuntimeSources.cmake)
Python_add_library(_runtime MODULE WITH_SOABI ${runtime_sources})
target_link_libraries(_runtime PRIVATE BrazeRuntime)
set_target_properties(_runtime PROPERTIES CXX_VISIBILITY_PRESET hidden)
