find_package(CLI11 REQUIRED)

add_executable(tutti_command
  env.cpp imports.cpp main.cpp plan.cpp run.cpp stragglers.cpp topo.cpp topo_dot.cpp topo_survey.cpp topo_text.cpp trace.cpp
  trace_reader.cpp)
if(TUTTI_BACKEND_HOST)
  target_sources(tutti_command PRIVATE probe_host.cpp)
else()
  target_sources(tutti_command PRIVATE probe_gpu.cpp probe_kernels.hip)
  set_source_files_properties(probe_kernels.hip PROPERTIES
    LANGUAGE ${TUTTI_KERNEL_LANGUAGE} SKIP_UNITY_BUILD_INCLUSION ON)
endif()
set_target_properties(tutti_command PROPERTIES OUTPUT_NAME tutti)
target_link_libraries(tutti_command PRIVATE tutti_audit tutti_base tutti_topology CLI11::CLI11 nlohmann_json::nlohmann_json)
if(TUTTI_BACKEND_AMD)
  tutti_bind_hip_late(tutti_command)  # `tutti run` must start on a machine whose only HIP is in a wheel
endif()
target_compile_definitions(tutti_command PRIVATE
  TUTTI_OWN_FILE="$<TARGET_SONAME_FILE_NAME:tutti>"
  TUTTI_DROP_IN_FILE="$<TARGET_SONAME_FILE_NAME:tutti_drop_in>")
target_compile_options(tutti_command PRIVATE ${cold_optimization})
install(TARGETS tutti_command RUNTIME DESTINATION bin)

add_subdirectory(doctor)
