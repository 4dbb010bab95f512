// Reading and writing whole files. Errors say what went wrong, and leave it to the caller to name the file.
#pragma once

#include <cstddef>
#include <fstream>
#include <span>
#include <string>

namespace tutti::bert {

/// A read-only mmap of a file, so only the pages that are accessed are read.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

class OutputFile {
 public:
  explicit OutputFile(const std::string& path);

  template <class Range>
  void append(const Range& range) {
    write(std::as_bytes(std::span(range)));
  }

 private:
  void write(std::span<const std::byte> bytes);

  std::ofstream file_;
};

}  // namespace tutti::bert
