find_path(VERBS_INCLUDE_DIR infiniband/verbs.h)
if(NOT VERBS_INCLUDE_DIR)
  message(STATUS "verbs_tests is not built: it needs the headers of libibverbs")
  return()
endif()

# Not for ctest: run.sh starts it in the guest.
add_executable(verbs_tests choice_test.cpp collectives_test.cpp faults_test.cpp job.cpp)
target_link_libraries(verbs_tests PRIVATE tutti_test_support)
target_compile_definitions(verbs_tests PRIVATE NETWORK_SCRIPT="${CMAKE_CURRENT_SOURCE_DIR}/network.sh")

add_library(limited_retries MODULE limited_retries.c)
target_include_directories(limited_retries SYSTEM PRIVATE ${VERBS_INCLUDE_DIR})
target_link_libraries(limited_retries PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(verbs_tests limited_retries)
