# Only libfabric's headers are needed: the library is loaded when a job spans hosts.
find_path(FABRIC_INCLUDE_DIR rdma/fabric.h REQUIRED)
add_library(tutti_ofi OBJECT
  connections.cpp
  endpoints.cpp
  library.cpp
  link_test.cpp
  net_staging.cpp
  nic.cpp
  post_queue.cpp
  provider.cpp
  proxy.cpp
  proxy_client.cpp
  proxy_thread.cpp
  relay.cpp
  selection.cpp
  user_buffer_io.cpp)
target_include_directories(tutti_ofi PRIVATE ..)
target_include_directories(tutti_ofi SYSTEM PUBLIC ${FABRIC_INCLUDE_DIR})
target_link_libraries(tutti_ofi PRIVATE tutti_base tutti_library_fmt)
set_target_properties(tutti_ofi PROPERTIES CXX_VISIBILITY_PRESET hidden)
