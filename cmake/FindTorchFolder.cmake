# Sets BRAZE_TORCH_DIR to the installed package, for its headers and libraries.
# find_package(Torch) would look for a CUDA toolkit with PyPI's build.
# The environment may name another Python's package, since the headers are the same.
set(BRAZE_TORCH_DIR $ENV{BRAZE_TORCH_DIR})
if(NOT BRAZE_TORCH_DIR)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
      "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE BRAZE_TORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
endif()
