# What the Python package holds beside its modules: the libraries and the tutti command. See pyproject.toml.

# A wheel cannot hold a symbolic link, so each library is there once, under its soname.
foreach(library tutti tutti_drop_in)
  get_target_property(major ${library} SOVERSION)
  set_target_properties(${library} PROPERTIES VERSION ${major})
endforeach()

# For programs that dlopen librccl.so or libnccl.so: an empty library, in whose dependency dlsym finds the functions.
file(CONFIGURE OUTPUT empty.c CONTENT "")
add_library(tutti_unversioned MODULE ${PROJECT_BINARY_DIR}/empty.c)
target_link_libraries(tutti_unversioned PRIVATE -Wl,--no-as-needed $<TARGET_FILE:tutti_drop_in>)
add_dependencies(tutti_unversioned tutti_drop_in)
set_target_properties(tutti_unversioned PROPERTIES
  OUTPUT_NAME ${TUTTI_DROP_IN} LIBRARY_OUTPUT_DIRECTORY unversioned BUILD_WITH_INSTALL_RPATH ON)

set(contents tutti tutti_drop_in tutti_unversioned tutti_command tutti-doctor tutti-tune)
add_custom_target(wheel DEPENDS ${contents})
set_target_properties(${contents} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)  # for dependencies from conda or /opt
install(TARGETS ${contents}
  LIBRARY DESTINATION lib COMPONENT wheel NAMELINK_SKIP
  RUNTIME DESTINATION bin COMPONENT wheel)
