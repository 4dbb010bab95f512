find_path(HWLOC_INCLUDE_DIR hwloc.h REQUIRED)
find_library(HWLOC_LIBRARY hwloc REQUIRED)

# A machine's shape, and the decisions that follow from it.
add_library(tutti_topology STATIC
  amd_driver.cpp discovery.cpp export_file.cpp links.cpp models.cpp nearest.cpp path.cpp ring.cpp)
target_include_directories(tutti_topology SYSTEM PRIVATE ${HWLOC_INCLUDE_DIR})
target_link_libraries(tutti_topology PUBLIC tutti_base PRIVATE tutti_library_fmt ${HWLOC_LIBRARY})
set_target_properties(tutti_topology PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_compile_options(tutti_topology PRIVATE ${cold_optimization})
