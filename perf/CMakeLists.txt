# The reference and the platform layer, which the tests use too.
add_library(tutti_harness STATIC harness/api.cpp harness/exact.cpp harness/layout.cpp harness/numbers.cpp
  harness/quantized_sum.cpp harness/rms_norm.cpp)
if(TUTTI_BACKEND_HOST)
  target_sources(tutti_harness PRIVATE harness/platform_host.cpp)
else()
  target_sources(tutti_harness PRIVATE harness/increment.hip harness/platform_hip.cpp)
  set_source_files_properties(harness/increment.hip PROPERTIES
    LANGUAGE ${TUTTI_KERNEL_LANGUAGE} SKIP_UNITY_BUILD_INCLUSION ON)
endif()
target_include_directories(tutti_harness PUBLIC . PRIVATE ../src)
target_link_libraries(tutti_harness PUBLIC tutti fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

if(NOT TUTTI_BUILD_PERF)
  return()
endif()

find_package(CLI11 REQUIRED)
find_package(MPI COMPONENTS C)

add_library(tutti_perf STATIC
  batches.cpp bench.cpp job.cpp library_copy.cpp library_mpi.cpp library_nccl.cpp library_pcie.cpp options.cpp program.cpp
  quantized.cpp records.cpp report.cpp side_by_side.cpp sweep.cpp tune/benchmarks.cpp tune/search.cpp tune/tune.cpp
  watchdog.cpp workload.cpp)
target_link_libraries(tutti_perf PUBLIC tutti_harness tutti_base PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(tutti_perf PUBLIC TUTTI_PERF_MPI=$<BOOL:${MPI_C_FOUND}> PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_compile_options(tutti_perf PRIVATE ${cold_optimization})  # the loops over elements are in tutti_harness
if(MPI_C_FOUND)
  target_link_libraries(tutti_perf PRIVATE MPI::MPI_C)
else()
  message(WARNING "MPI was not found: the perf programs will run with threads only")
endif()

set(names all_reduce all_gather reduce_scatter broadcast reduce gather scatter alltoall alltoallv sendrecv)
set(patterns AllReduce AllGather ReduceScatter Broadcast Reduce Gather Scatter AllToAll AllToAllv SendRecv)
add_custom_target(perf_programs)
foreach(name pattern IN ZIP_LISTS names patterns)
  add_executable(${name}_perf main.cpp)
  target_compile_definitions(${name}_perf PRIVATE TUTTI_PERF_PATTERN=k${pattern})
  target_link_libraries(${name}_perf PRIVATE tutti_perf)
  add_dependencies(perf_programs ${name}_perf)
  install(TARGETS ${name}_perf RUNTIME DESTINATION bin)
endforeach()

add_executable(batch_perf batch_main.cpp)
add_executable(quantized_perf quantized_main.cpp)
add_executable(rms_norm_perf rms_norm/main.cpp)
set_target_properties(rms_norm_perf PROPERTIES UNITY_BUILD OFF)
set_source_files_properties(rms_norm/main.cpp PROPERTIES COMPILE_OPTIONS ${cold_optimization})
if(TUTTI_BACKEND_HOST)
  target_sources(rms_norm_perf PRIVATE rms_norm/add_rms_norm_host.cpp)
else()
  target_sources(rms_norm_perf PRIVATE rms_norm/add_rms_norm.hip)
  set_source_files_properties(rms_norm/add_rms_norm.hip PROPERTIES LANGUAGE ${TUTTI_KERNEL_LANGUAGE})
endif()
add_executable(tutti-tune tune/main.cpp)  # `tutti tune` runs it, so that the command itself needs no MPI
foreach(program batch_perf quantized_perf rms_norm_perf tutti-tune)
  target_link_libraries(${program} PRIVATE tutti_perf)
  install(TARGETS ${program} RUNTIME DESTINATION bin)
endforeach()

# The one example with a kernel, so that every back end compiles tutti/tiles.h.
if(MPI_C_FOUND)
  add_executable(gemm_tiles ../examples/gemm_tiles.cpp)
  target_link_libraries(gemm_tiles PRIVATE tutti MPI::MPI_C)
  target_compile_definitions(gemm_tiles PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  set_target_properties(gemm_tiles PROPERTIES UNITY_BUILD OFF)
  if(NOT TUTTI_BACKEND_HOST)
    set_source_files_properties(../examples/gemm_tiles.cpp PROPERTIES LANGUAGE ${TUTTI_KERNEL_LANGUAGE})
  endif()
endif()

add_subdirectory(bert)
