# Not find_package(Torch), which looks for a CUDA toolkit with PyPI's build.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
    "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE directory OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)
set(BRAZE_TORCH_DIR ${directory} CACHE INTERNAL "The installed torch package")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(BrazeImportTorchScript STATIC ${sources})
target_include_directories(BrazeImportTorchScript SYSTEM PUBLIC
  ${directory}/include ${directory}/include/torch/csrc/api/include)
target_link_libraries(BrazeImportTorchScript PUBLIC
  BrazeCompiler ${directory}/lib/libtorch_cpu.so ${directory}/lib/libc10.so)
