# find_package(atmiq) gives atmiq::atmiq, ::server, ::tuxedo and ::embed, each also with -static
# after its name, and the program as atmiq::command. COMPONENTS pg adds atmiq::pg.

# By its real path, since /lib may be a link to /usr/lib.
get_filename_component(_atmiq_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_atmiq_prefix "${_atmiq_prefix}/../../.." ABSOLUTE)
set(_atmiq_include "${_atmiq_prefix}/include/atmiq")

function(_atmiq_import target file)
  if(file MATCHES "\\.a$")
    add_library(${target} STATIC IMPORTED)
    set_property(TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES ${ARGN} -pthread dl m rt)
  else()
    add_library(${target} SHARED IMPORTED)
    set_property(TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES ${ARGN})
    set_property(TARGET ${target} PROPERTY IMPORTED_SONAME ${file})
  endif()
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION "${_atmiq_prefix}/lib/${file}"
    INTERFACE_INCLUDE_DIRECTORIES "${_atmiq_include}")
endfunction()

function(_atmiq_import_family kind extension)
  _atmiq_import(atmiq::atmiq${kind} libatmiq.${extension})
  _atmiq_import(atmiq::server${kind} libatmiq-server.a atmiq::atmiq${kind})
  _atmiq_import(atmiq::tuxedo${kind} libatmiq.${extension})
  set_property(TARGET atmiq::tuxedo${kind} PROPERTY INTERFACE_COMPILE_DEFINITIONS ATMIQ_TUXEDO)
  _atmiq_import(atmiq::embed${kind} libatmiq-embed.${extension})
  # Its host's atmi.h and xa.h must win over ours.
  set_target_properties(atmiq::embed${kind} PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_atmiq_include}/embed"
    INTERFACE_COMPILE_OPTIONS "-idirafter${_atmiq_include}")
endfunction()

if(NOT TARGET atmiq::atmiq)
  _atmiq_import_family("" so.1)
  _atmiq_import_family(-static a)
  add_executable(atmiq::command IMPORTED)
  set_property(TARGET atmiq::command PROPERTY IMPORTED_LOCATION "${_atmiq_prefix}/bin/atmiq")
endif()

foreach(_atmiq_part ${atmiq_FIND_COMPONENTS})
  if(_atmiq_part MATCHES "^pg$" AND NOT TARGET atmiq::pg
     AND EXISTS "${_atmiq_prefix}/lib/libatmiq-pg.so.1")
    find_package(PostgreSQL QUIET)
    if(TARGET PostgreSQL::PostgreSQL)
      _atmiq_import(atmiq::pg libatmiq-pg.so.1 PostgreSQL::PostgreSQL)
    endif()
  endif()
  if(TARGET atmiq::${_atmiq_part})
    set(atmiq_${_atmiq_part}_FOUND TRUE)
  elseif(atmiq_FIND_REQUIRED_${_atmiq_part})
    set(atmiq_FOUND FALSE)
    set(atmiq_NOT_FOUND_MESSAGE
      "There is no atmiq::${_atmiq_part}. The only optional part is pg, which needs libpq's headers.")
  endif()
endforeach()

unset(_atmiq_prefix)
unset(_atmiq_include)
