# libFuzzer targets for the parsers. A project of its own, since it needs clang and instruments what it builds.
# run.sh builds and runs them.
cmake_minimum_required(VERSION 3.22)
project(tutti_fuzz VERSION 0.0.0 LANGUAGES CXX)

get_filename_component(root ../.. ABSOLUTE)
set(TUTTI_BACKEND host)
set(TUTTI_BACKEND_HOST ON)
configure_file(${root}/cmake/config.h.in include/tutti/config.h)

find_package(fmt REQUIRED)
find_package(GTest REQUIRED)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(sanitize -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
add_compile_options(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS ${sanitize})
add_link_options(${sanitize})
include_directories(${root}/include ${PROJECT_BINARY_DIR}/include ${root}/src ${root}/perf ${root}/tools/tutti ..)
link_libraries(fmt::fmt)

function(add_fuzzer name)
  list(TRANSFORM ARGN PREPEND ${root}/)
  add_executable(fuzz_${name} driver.cpp ${name}.cpp ${ARGN})
endfunction()

add_fuzzer(bootstrap src/bootstrap/address.cpp src/bootstrap/gossip_message.cpp src/bootstrap/protocol.cpp
  src/bootstrap/socket.cpp src/support/process.cpp)
add_fuzzer(settings src/settings/parsers.cpp src/settings/settings.cpp src/settings/sources.cpp src/settings/table.cpp
  src/support/log.cpp src/support/process.cpp)
add_fuzzer(tuning src/settings/tuning_file.cpp)
add_fuzzer(safetensors perf/bert/files/safetensors.cpp)
set(audit archive binary bundle compression elf metadata)
list(TRANSFORM audit REPLACE ".+" "tools/tutti/audit/\\0.cpp")
add_fuzzer(bundles ${audit} tests/audit/builders.cpp)
target_link_libraries(fuzz_bundles GTest::gmock z zstd)
