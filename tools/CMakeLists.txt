add_executable(braze-opt braze-opt/braze-opt.cpp)
target_link_libraries(braze-opt PRIVATE BrazeCompiler)

add_executable(braze-run braze-run/braze-run.cpp braze-run/Npy.cpp)
target_link_libraries(braze-run PRIVATE BrazeRuntime fmt::fmt-header-only)

install(TARGETS braze-opt braze-run RUNTIME DESTINATION bin)
