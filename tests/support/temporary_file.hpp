// Temporary files for tests.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

namespace tutti::test {

/// A file in a new folder. The destructor removes the folder.
class TemporaryFile {
 public:
  explicit TemporaryFile(const std::string& name, const std::string& contents = "")
      : folder(::testing::TempDir() + "tutti-" + std::to_string(getpid()) + "-" + name),
        path(folder + "/" + name) {
    std::filesystem::create_directory(folder);
    std::ofstream(path, std::ios::binary) << contents;
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  }

  [[nodiscard]] std::string read() const {
    std::ifstream file(path);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  const std::string folder;
  const std::string path;
};

}  // namespace tutti::test
