# The audit, on files that the tests put together. tests/amd gives it a compiler's.
add_executable(audit_tests binary_test.cpp builders.cpp limits_test.cpp verdict_test.cpp)
target_include_directories(audit_tests PRIVATE ..)
target_link_libraries(audit_tests PRIVATE tutti_audit GTest::gmock GTest::gtest_main)
if(TUTTI_BUILD_COMMAND)
  target_sources(audit_tests PRIVATE command_test.cpp)
  add_dependencies(audit_tests tutti_command)
endif()
gtest_discover_tests(audit_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES TIMEOUT 120)
