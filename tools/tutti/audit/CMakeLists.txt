find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
find_path(ZSTD_INCLUDE_DIR zstd.h REQUIRED)  # older distributions ship no CMake package for it
find_library(ZSTD_LIBRARY zstd REQUIRED)

add_library(tutti_audit STATIC
  archive.cpp
  binary.cpp
  bundle.cpp
  command.cpp
  compression.cpp
  elf.cpp
  metadata.cpp
  report.cpp
  verdict.cpp)
target_include_directories(tutti_audit PUBLIC .. ${PROJECT_SOURCE_DIR}/src)
target_include_directories(tutti_audit SYSTEM PUBLIC ${ZSTD_INCLUDE_DIR})
target_link_libraries(tutti_audit PUBLIC fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB ${ZSTD_LIBRARY})
target_compile_options(tutti_audit PRIVATE ${cold_optimization})
