// A read-only mapping of a file.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "audit/bytes.hpp"

namespace tutti::audit {

[[noreturn]] inline void refuse_system(std::string_view action, int number = errno) {
  refuse("cannot {}: {}", action, std::generic_category().message(number));
}

/// Maps the file, because libraries reach gigabytes and the audit reads only a small part.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path) {
    if (access(path.c_str(), R_OK) != 0) refuse_system("read it");
    if (!std::filesystem::is_regular_file(path)) refuse("it is not a regular file");
    size_ = std::filesystem::file_size(path);
    if (size_ == 0) return;
    const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) refuse_system("read it");
    base_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
    const int number = errno;
    close(descriptor);
    if (base_ == MAP_FAILED) refuse_system("map it", number);
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() {
    if (base_ != nullptr) munmap(base_, size_);
  }

  [[nodiscard]] Bytes bytes() const { return {static_cast<const char*>(base_), size_}; }

 private:
  void* base_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace tutti::audit
