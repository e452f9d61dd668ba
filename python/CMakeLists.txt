find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 REQUIRED CONFIG)

function(braze_extension name sources)
  pybind11_add_module(${name} NO_EXTRAS ${sources})
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_link_options(${name} PRIVATE LINKER:--disable-new-dtags)
  install(TARGETS ${name} LIBRARY DESTINATION .)
endfunction()

include(src/RuntimeSources.cmake)
braze_extension(_runtime "${runtime_sources}" BrazeRuntime)
# Only for DLPack's header. The extension links nothing of PyTorch's.
target_include_directories(_runtime SYSTEM PRIVATE ${BRAZE_TORCH_DIR}/include)
if(NOT BRAZE_BUILD_COMPILER)
  return()
endif()

braze_extension(_compiler "src/CompilerModule.cpp;src/Recording.cpp" BrazeCompiler)
if(BRAZE_BUILD_TORCHSCRIPT)
  braze_extension(_torchscript src/TorchScriptModule.cpp
    BrazeImportTorchScript ${BRAZE_TORCH_DIR}/lib/libtorch_python.so)
  file(STRINGS ${BRAZE_TORCH_DIR}/version.py version REGEX "^__version__ = ")
  string(REGEX MATCH "[0-9][^'+]*" version "${version}")
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/torch_version.txt "${version}\n")
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/torch_version.txt DESTINATION .)
endif()
