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
braze_extension(_compiler "src/CompilerModule.cpp;src/Recording.cpp" BrazeCompiler)
if(BRAZE_BUILD_TORCHSCRIPT)
  braze_extension(_torchscript src/TorchScriptModule.cpp
    BrazeImportTorchScript ${BRAZE_TORCH_DIR}/lib/libtorch_python.so)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
      "from importlib.metadata import version; print(version('torch').partition('+')[0])"
    OUTPUT_FILE ${CMAKE_CURRENT_BINARY_DIR}/torch_version.txt
    COMMAND_ERROR_IS_FATAL ANY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/torch_version.txt DESTINATION .)
endif()
