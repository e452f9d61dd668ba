add_subdirectory(Runtime)
if(NOT BRAZE_BUILD_COMPILER)
  return()
endif()

# Rules see no MLIR header, so one of them rebuilds in seconds.
file(GLOB rules CONFIGURE_DEPENDS Conversion/AtenToPrim/Rules/*.cpp)
add_library(BrazeRules OBJECT ${rules})
target_include_directories(BrazeRules PRIVATE Conversion/AtenToPrim)
target_link_libraries(BrazeRules PRIVATE fmt::fmt)

# One shared library, so that the tools and the Python extensions agree on every
# TypeID.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS
  Backends/*.cpp Codegen/*.cpp Compiler/*.cpp Conversion/*.cpp Dialect/*.cpp
  Support/*.cpp)
list(REMOVE_ITEM sources ${rules})
add_library(BrazeCompiler SHARED ${sources})
target_include_directories(BrazeCompiler PRIVATE Conversion/AtenToPrim)
target_link_libraries(BrazeCompiler
  PUBLIC BrazeUpstream BrazeRuntime
  PRIVATE BrazeRules lldELF lldCommon)
target_link_options(BrazeCompiler PRIVATE
  LINKER:--exclude-libs,ALL LINKER:--no-undefined
  # The older kind of search path also serves what bundled libraries need.
  LINKER:--disable-new-dtags)
add_dependencies(BrazeCompiler BrazeGenerated)
braze_precompile(BrazeCompiler ${PROJECT_SOURCE_DIR}/cmake/Upstream.h)
install(TARGETS BrazeCompiler LIBRARY DESTINATION lib)

if(BRAZE_BUILD_TORCHSCRIPT)
  add_subdirectory(Import/TorchScript)
endif()
