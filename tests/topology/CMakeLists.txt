add_executable(topology_tests
  amd_driver_test.cpp
  command_test.cpp
  discovery_test.cpp
  machines.cpp
  path_test.cpp
  nearest_test.cpp
  ring_test.cpp)
target_include_directories(topology_tests PRIVATE ..)
target_link_libraries(topology_tests PRIVATE tutti_topology fmt::fmt GTest::gmock GTest::gtest_main)
target_compile_options(topology_tests PRIVATE -O0)  # they run for a moment
add_dependencies(topology_tests tutti_command)
gtest_discover_tests(topology_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 600)

configure_file(dgx2.xml ${PROJECT_BINARY_DIR}/share/dgx2.xml COPYONLY)
