# An install script: copies what `compiler` needs and a bare Linux lacks.

file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${compiler}
  RESOLVED_DEPENDENCIES_VAR libraries
  CONFLICTING_DEPENDENCIES_PREFIX twice
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(Braze.*|c|dl|gcc_s|m|pthread|rt|stdc..|z)\\.so")
# These are reached by two paths.
foreach(name IN LISTS twice_FILENAMES)
  list(GET twice_${name} 0 path)
  list(APPEND libraries ${path})
endforeach()

foreach(library IN LISTS libraries)
  # A wheel holds no links, so the file takes the name that is asked for.
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} real)
  file(INSTALL ${real} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib RENAME ${name})

  cmake_path(GET real FILENAME file)
  execute_process(COMMAND dpkg-query --search "*/${file}" OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:,]+" package "${owner}")
  if(EXISTS /usr/share/doc/${package}/copyright)
    file(REAL_PATH /usr/share/doc/${package}/copyright notice)
    file(INSTALL ${notice} DESTINATION ${CMAKE_INSTALL_PREFIX}/licenses RENAME ${name}.txt)
  else()
    message(WARNING "Found no licence for ${name}; add it before you distribute this wheel")
  endif()
endforeach()
