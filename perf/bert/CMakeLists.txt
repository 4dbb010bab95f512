# tutti-bert, where the back end's BLAS is found.

if(TUTTI_BACKEND_AMD)
  find_package(hipblas QUIET)
  set(blas roc::hipblas)
  set(blas_name hipBLAS)
  set(kernels device/kernels.hip)
elseif(TUTTI_BACKEND_NVIDIA)
  set(blas CUDA::cublasLt)
  set(blas_name cuBLAS)
  set(kernels device/kernels.hip device/fused_attention.hip)
else()
  find_package(OpenBLAS CONFIG QUIET)
  if(OpenBLAS_FOUND AND NOT TARGET OpenBLAS::OpenBLAS)  # only a build by CMake defines it
    add_library(OpenBLAS::OpenBLAS INTERFACE IMPORTED)
    target_include_directories(OpenBLAS::OpenBLAS INTERFACE ${OpenBLAS_INCLUDE_DIRS})
    target_link_libraries(OpenBLAS::OpenBLAS INTERFACE ${OpenBLAS_LIBRARIES})
  endif()
  set(blas OpenBLAS::OpenBLAS)
  set(blas_name OpenBLAS)
  set(kernels device/kernels_host.cpp)
endif()
if(NOT TARGET ${blas})
  message(NOTICE "${blas_name} was not found: tutti-bert will not be built")
  return()
endif()
if(NOT TUTTI_BACKEND_HOST)
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE ${TUTTI_KERNEL_LANGUAGE} SKIP_UNITY_BUILD_INCLUSION ON)
endif()

add_library(tutti_bert STATIC
  device/blas_${TUTTI_BACKEND}.cpp
  device/gemm_check.cpp
  ${kernels}
  elements.cpp
  files/batch.cpp
  files/config.cpp
  files/file.cpp
  files/folder.cpp
  files/parameters.cpp
  files/safetensors.cpp
  files/seeded.cpp
  inference.cpp
  model/encoder.cpp
  model/hook.cpp
  model/pass.cpp
  model/plan.cpp
  model/weights.cpp
  options.cpp
  report.cpp
  timeline.cpp
  timing.cpp
  overlap_modes.cpp)
target_include_directories(tutti_bert PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tutti_bert PUBLIC tutti_perf PRIVATE ${blas} CLI11::CLI11 nlohmann_json::nlohmann_json)

# Only the loops over elements need speed. At -O3, CLI11 and nlohmann-json double the time to compile.
target_compile_options(tutti_bert PRIVATE ${cold_optimization} "$<$<COMPILE_LANGUAGE:CXX>:-ftree-vectorize;-fno-trapping-math>")

add_executable(tutti-bert main.cpp)
target_link_libraries(tutti-bert PRIVATE tutti_bert)
set_target_properties(tutti-bert PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)  # for a BLAS in /opt or /usr/local
install(TARGETS tutti-bert RUNTIME DESTINATION bin)
