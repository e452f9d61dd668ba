add_library(BrazeNpy OBJECT braze-run/Npy.cpp)
target_include_directories(BrazeNpy INTERFACE braze-run)
target_link_libraries(BrazeNpy PUBLIC BrazeRuntimeObjects)

# It is also the start of every stand-alone program, so it carries the runtime.
add_executable(braze-run braze-run/braze-run.cpp)
target_link_libraries(braze-run PRIVATE BrazeNpy BrazeRuntimeObjects)
target_link_options(braze-run PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections)
set_target_properties(braze-run PROPERTIES INSTALL_RPATH "")
install(TARGETS braze-run RUNTIME DESTINATION bin)
if(SKBUILD)
  # Starting Python would take longer than loading most models.
  install(TARGETS braze-run RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()

if(BRAZE_BUILD_COMPILER)
  add_executable(braze-opt braze-opt/braze-opt.cpp)
  target_link_libraries(braze-opt PRIVATE BrazeCompiler)
  target_link_options(braze-opt PRIVATE LINKER:--disable-new-dtags)
  install(TARGETS braze-opt RUNTIME DESTINATION bin)
endif()
