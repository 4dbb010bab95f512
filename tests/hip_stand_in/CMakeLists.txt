add_library(hip_stand_in SHARED context.cpp devices.cpp events.cpp kernels.cpp memory.cpp streams.cpp
  ${PROJECT_SOURCE_DIR}/src/backend/host/stream.cpp ${PROJECT_SOURCE_DIR}/src/support/shared_memory.cpp)
target_include_directories(hip_stand_in PUBLIC .. ${PROJECT_SOURCE_DIR}/src PRIVATE ${PROJECT_SOURCE_DIR}/perf)
target_link_libraries(hip_stand_in PRIVATE tutti_headers fmt::fmt Threads::Threads)
target_compile_options(hip_stand_in PRIVATE -O1)  # it runs the kernels
