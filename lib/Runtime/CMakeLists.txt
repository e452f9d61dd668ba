file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(BrazeRuntime SHARED ${sources})
target_include_directories(BrazeRuntime PRIVATE .)
target_link_libraries(BrazeRuntime
  PRIVATE fmt::fmt-header-only Threads::Threads ZLIB::ZLIB ${CMAKE_DL_LIBS})
# Its threads may still be running when a host program unloads it.
target_link_options(BrazeRuntime PRIVATE LINKER:-z,nodelete)
install(TARGETS BrazeRuntime LIBRARY DESTINATION lib)
