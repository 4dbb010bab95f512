tutti_add_tests(bert_tests files_test.cpp gemm_check_test.cpp program_test.cpp reference.cpp)
target_link_libraries(bert_tests PRIVATE tutti_bert nlohmann_json::nlohmann_json)
add_dependencies(bert_tests tutti-bert faulty)
