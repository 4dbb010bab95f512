tutti_add_tests(bert_tests files_test.cpp gemm_check_test.cpp program_test.cpp reference.cpp)
target_link_libraries(bert_tests PRIVATE tutti_bert)
add_dependencies(bert_tests tutti-bert faulty)
