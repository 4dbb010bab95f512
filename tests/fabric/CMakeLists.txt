if(TUTTI_BACKEND_HOST)
  target_sources(unit_tests PRIVATE fabric_rank.cpp relay_test.cpp user_buffer_io_test.cpp)
  target_include_directories(unit_tests SYSTEM PRIVATE ${FABRIC_INCLUDE_DIR})
endif()

if(TUTTI_SANITIZE)
  return()
endif()

find_library(FABRIC_LIBRARY fabric REQUIRED)
add_library(flaky_fabric SHARED flaky_fabric.cpp)
target_include_directories(flaky_fabric SYSTEM PRIVATE ${FABRIC_INCLUDE_DIR})
cmake_path(GET FABRIC_LIBRARY PARENT_PATH fabric_folder)
target_compile_definitions(flaky_fabric PRIVATE REAL_FABRIC="${fabric_folder}/libfabric.so.1")
set_target_properties(flaky_fabric PROPERTIES OUTPUT_NAME fabric SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/flaky)

if(TUTTI_BACKEND_HOST)
  add_executable(providers_tests fabric_rank.cpp providers_test.cpp)
  target_include_directories(providers_tests SYSTEM PRIVATE ${FABRIC_INCLUDE_DIR})
  target_link_libraries(providers_tests PRIVATE tutti_test_support tutti_api flaky_fabric)
  add_test(NAME AcrossHosts.providers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/providers_test.sh $<TARGET_FILE:providers_tests>)
  set_tests_properties(AcrossHosts.providers PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)
endif()

# The API's tests again, with the ranks dealt to hosts as 2 x 2, 3 + 1 and 4 x 1.
function(tutti_add_hosts_test name hosts provider filter)
  add_test(NAME AcrossHosts.${name}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/api_test.sh ${TUTTI_BACKEND} $<TARGET_FILE:api_tests> ${filter})
  set(environment TEST_HOSTS=${hosts} FI_PROVIDER=${provider} CUDA_DEVICE_MAX_CONNECTIONS=32 GPU_MAX_HW_QUEUES=16 ${ARGN})
  set_tests_properties(AcrossHosts.${name} PROPERTIES ENVIRONMENT "${environment}" TIMEOUT 1200 SKIP_RETURN_CODE 77
    LABELS long)
endfunction()

foreach(hosts abab abaa abcd)
  tutti_add_hosts_test(${hosts} ${hosts} tcp "-Huge*:Confine*:Hosts*")
  tutti_add_hosts_test(${hosts}_flaky ${hosts} tcp "-Huge*:Confine*:Hosts*:Peer*:*Waits*" LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/lib/flaky)
endforeach()
# Before libfabric 1.18, TCP with no layer on top has a name of its own.
tutti_add_hosts_test(plain_flaky abab net,tcp "*auto*:Messages*" LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/lib/flaky)
tutti_add_hosts_test(shm abab shm "*auto*:Messages*")

if(TUTTI_BACKEND_HOST AND TARGET all_reduce_perf AND MPIEXEC_EXECUTABLE)
  add_test(NAME AcrossHosts.namespaces COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/namespaces_test.sh $<TARGET_FILE:all_reduce_perf>)
  set_tests_properties(AcrossHosts.namespaces PROPERTIES SKIP_RETURN_CODE 77)
endif()
