# The examples, as a project of their own that uses an installed Tutti:
#
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=/opt/tutti
#
# With -DTUTTI_GIT=URL it fetches and builds Tutti instead.
cmake_minimum_required(VERSION 3.22)
project(tutti_examples LANGUAGES C CXX)

if(TUTTI_GIT)
  include(FetchContent)
  FetchContent_Declare(tutti GIT_REPOSITORY ${TUTTI_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(tutti)
else()
  find_package(tutti REQUIRED)
endif()
find_package(MPI REQUIRED COMPONENTS C)

add_executable(mpi_all_reduce mpi_all_reduce.c)
target_link_libraries(mpi_all_reduce PRIVATE tutti::tutti MPI::MPI_C)

add_executable(one_process one_process.cpp)
target_link_libraries(one_process PRIVATE tutti::tutti)

add_executable(gemm_tiles gemm_tiles.cpp)
target_link_libraries(gemm_tiles PRIVATE tutti::tutti MPI::MPI_C)
target_compile_definitions(gemm_tiles PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)

if(TARGET hip::host)
  enable_language(HIP)
  set_source_files_properties(gemm_tiles.cpp PROPERTIES LANGUAGE HIP)
elseif(TARGET CUDA::cudart_static)
  if(NOT DEFINED CMAKE_CUDA_COMPILER AND CUDAToolkit_NVCC_EXECUTABLE)
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  enable_language(CUDA)
  set_source_files_properties(gemm_tiles.cpp PROPERTIES LANGUAGE CUDA)
endif()

if(TARGET CUDA::cudart_static)
  target_link_libraries(mpi_all_reduce PRIVATE CUDA::cudart_static)
  target_link_libraries(one_process PRIVATE CUDA::cudart_static)
endif()
