find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

add_compile_options(${cold_optimization})

# These get the label "long", which tools/test.sh leaves out unless it is given --long.
set(long_tests
  AcrossProcesses.EveryProgramIsRightOnUnevenHosts
  AcrossProcesses.SixtyFourRanksComplete
  All/Collectives.PipelineThroughManyRounds/*_packet_*
  All/Collectives.PipelineThroughManyRounds/*_shm
  All/SchedulesFor4096Ranks.*
  Confinement.Cycles*
  Huge.*
  Tune.WritesAFile*)
list(JOIN long_tests : long_tests)

add_library(tutti_test_support STATIC support/random_program.cpp support/test_comm.cpp support/trial.cpp)
target_include_directories(tutti_test_support PUBLIC .)
target_link_libraries(tutti_test_support PUBLIC tutti_harness GTest::gmock GTest::gtest_main)

function(tutti_add_tests name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE tutti_test_support)
  set(properties TIMEOUT 600)
  if(name MATCHES "^(api|gpu|unit)_tests$" AND TUTTI_BACKEND_NVIDIA)  # up to eight ranks share the GPU and the process
    list(APPEND properties ENVIRONMENT CUDA_DEVICE_MAX_CONNECTIONS=32)
  elseif(name MATCHES "^(api|gpu|unit)_tests$" AND TUTTI_BACKEND_AMD)
    list(APPEND properties ENVIRONMENT GPU_MAX_HW_QUEUES=16)
  endif()
  set(discovery DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
  gtest_discover_tests(${name} ${discovery} TEST_FILTER -${long_tests} PROPERTIES ${properties})
  gtest_discover_tests(${name} ${discovery} TEST_FILTER ${long_tests} PROPERTIES ${properties} LABELS long)
endfunction()

# Through the public API, on whichever back end was built.
tutti_add_tests(api_tests
  api/aliasing_test.cpp
  api/arguments_test.cpp
  api/arithmetic_test.cpp
  api/batches_test.cpp
  api/bias_test.cpp
  api/call_order_test.cpp
  api/collectives_test.cpp
  api/comm_states_test.cpp
  api/confinement_test.cpp
  api/edge_cases_test.cpp
  api/failed_calls_test.cpp
  api/failures_test.cpp
  api/fusion_test.cpp
  api/graph_registration_test.cpp
  api/header.c
  api/hosts_test.cpp
  api/lifecycle_test.cpp
  api/messages_test.cpp
  api/non_blocking_test.cpp
  api/one_sided_test.cpp
  api/ordering_test.cpp
  api/peers_test.cpp
  api/programs_test.cpp
  api/properties_test.cpp
  api/pytorch_test.cpp
  api/quantized_test.cpp
  api/registration_test.cpp
  api/settings_test.cpp
  api/split_test.cpp
  api/tracing_test.cpp
  api/tuning_test.cpp)
target_link_libraries(api_tests PRIVATE rapidcheck nlohmann_json::nlohmann_json)
target_include_directories(api_tests PRIVATE ../src)  # for the Lamport sentinel

string(REGEX MATCH "^([0-9]+a?-real;?)+$" without_ptx "${CMAKE_CUDA_ARCHITECTURES}")
target_compile_definitions(api_tests PRIVATE TUTTI_TEST_WITHOUT_PTX=$<AND:$<BOOL:${TUTTI_BACKEND_NVIDIA}>,$<BOOL:${without_ptx}>>)
target_compile_options(api_tests PRIVATE -O0)  # its loops are in the support library

add_executable(test_rank programs/test_rank.cpp)  # api_tests starts it
target_link_libraries(test_rank PRIVATE tutti_harness)
add_dependencies(api_tests test_rank)

tutti_add_tests(unit_tests unit/background_release_test.cpp unit/bootstrap_test.cpp unit/guards_test.cpp
  unit/graph_registry_test.cpp unit/links_test.cpp unit/listeners_test.cpp
  unit/minifloat_test.cpp unit/planner_test.cpp unit/settings_test.cpp unit/soak_test.cpp unit/stack_test.cpp
  unit/tuning_file_test.cpp unit/watchdog_test.cpp)
target_link_libraries(unit_tests PRIVATE tutti_api)  # its own copy, into which the soak reaches
add_dependencies(unit_tests test_rank)
target_compile_definitions(unit_tests PRIVATE TUTTI_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

if(TUTTI_BACKEND_HOST)
  target_sources(api_tests PRIVATE api/host_streams_test.cpp)
  target_sources(unit_tests PRIVATE unit/vector_units_test.cpp)
  add_executable(job_rank programs/job_rank.cpp)  # scripts start it
  target_link_libraries(job_rank PRIVATE tutti_harness)
endif()

add_subdirectory(audit)
add_subdirectory(fabric)
add_subdirectory(overlap)
if(TUTTI_BUILD_COMMAND)
  target_sources(api_tests PRIVATE api/stragglers_test.cpp)
  add_subdirectory(topology)
endif()

# The rest does not suit sanitizers: it switches stacks, starts Open MPI, or touches gigabytes.
if(TUTTI_SANITIZE)
  return()
endif()

tutti_add_tests(simulator_tests simulator/context.cpp simulator/protocol_test.cpp simulator/schedule_test.cpp
  simulator/scheduler.cpp)
set_source_files_properties(simulator/schedule_test.cpp PROPERTIES COMPILE_OPTIONS -O2)
target_link_libraries(simulator_tests PRIVATE tutti_core)

if(TUTTI_BACKEND_AMD)
  add_subdirectory(hip_stand_in)
endif()
if(TUTTI_BACKEND_HOST)
  add_subdirectory(verbs)
else()
  add_subdirectory(gpus)
endif()

if(TUTTI_BUILD_PERF)
  target_sources(api_tests PRIVATE api/huge_test.cpp)
  target_link_libraries(api_tests PRIVATE tutti_perf)

  add_library(faulty MODULE programs/faulty_library.c)
  target_link_libraries(faulty PRIVATE tutti)
  add_library(hanging MODULE programs/hanging_library.c)
  target_link_libraries(hanging PRIVATE tutti)
  add_library(overrunning MODULE programs/overrunning_library.c)
  target_link_libraries(overrunning PRIVATE tutti)
  add_library(profiler MODULE programs/profiler.c)
  target_link_libraries(profiler PRIVATE tutti_headers)
  add_executable(mpi_tests programs/mpi_tests.cpp)  # program_tests starts it
  target_link_libraries(mpi_tests PRIVATE tutti_test_support tutti_perf)
  tutti_add_tests(program_tests programs/exports_test.cpp programs/hosts_test.cpp programs/perf_programs_test.cpp)
  if(TUTTI_BUILD_COMMAND)
    target_sources(program_tests PRIVATE programs/command_test.cpp programs/doctor_test.cpp programs/imports_test.cpp
      programs/trace_test.cpp programs/tune_test.cpp)
    add_library(other_backend SHARED programs/other_backend.c)
    set_target_properties(other_backend PROPERTIES LIBRARY_OUTPUT_DIRECTORY other_backend
      OUTPUT_NAME $<IF:$<BOOL:${TUTTI_BACKEND_NVIDIA}>,rccl,nccl>)
    add_library(future_torch MODULE programs/future_torch.c)
    target_link_libraries(future_torch PRIVATE other_backend)
    add_dependencies(program_tests future_torch)
    target_link_libraries(program_tests PRIVATE tutti_doctor)
    target_compile_definitions(program_tests PRIVATE TUTTI_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  endif()
  target_link_libraries(program_tests PRIVATE tutti_perf nlohmann_json::nlohmann_json)
endif()

if(TARGET tutti-bert)
  add_subdirectory(bert)
endif()
