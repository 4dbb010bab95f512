add_library(tutti_doctor STATIC
  exactness.cpp exercises.cpp inspection.cpp isolation.cpp ranks.cpp reference.cpp report.cpp speed.cpp trials.cpp
  workloads.cpp workspace.cpp)
if(TUTTI_BACKEND_HOST)
  target_sources(tutti_doctor PRIVATE devices_host.cpp)
else()
  target_sources(tutti_doctor PRIVATE devices_gpu.cpp)
endif()
target_include_directories(tutti_doctor PUBLIC ..)
target_link_libraries(tutti_doctor PUBLIC tutti_harness tutti_base nlohmann_json::nlohmann_json)
target_compile_options(tutti_doctor PUBLIC ${cold_optimization})

add_executable(tutti-doctor main.cpp)
target_link_libraries(tutti-doctor PRIVATE tutti_doctor CLI11::CLI11)
install(TARGETS tutti-doctor RUNTIME DESTINATION bin)
