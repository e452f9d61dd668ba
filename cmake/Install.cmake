# Installs the headers and the CMake package, and in a wheel, LLVM.

include(CMakePackageConfigHelpers)
configure_file(cmake/BrazeConfig.cmake.in BrazeConfig.cmake @ONLY)
write_basic_package_version_file(BrazeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/BrazeConfig.cmake
              ${PROJECT_BINARY_DIR}/BrazeConfigVersion.cmake
        DESTINATION lib/cmake/Braze)

install(DIRECTORY include/braze DESTINATION include
        FILES_MATCHING PATTERN *.h PATTERN *.td PATTERN Import EXCLUDE)
if(BRAZE_BUILD_COMPILER)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/include/braze DESTINATION include
          FILES_MATCHING PATTERN *.h.inc PATTERN CMakeFiles EXCLUDE)
endif()

if(BRAZE_BUNDLES AND BRAZE_BUILD_COMPILER)
  install(CODE "set(compiler $<TARGET_FILE:BrazeCompiler>)")
  install(SCRIPT cmake/BundleLibraries.cmake)
endif()
