#include "bert/files/file.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>

#include "bert/failure.hpp"

namespace tutti::bert {

MappedFile::MappedFile(const std::string& path) {
  std::error_code error;
  const std::size_t size = std::filesystem::file_size(path, error);  // refuses folders and pipes
  if (error) fail("cannot read it: {}", error.message());
  if (size == 0) return;
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  void* start = file ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0) : MAP_FAILED;
  if (start == MAP_FAILED) fail("cannot read it: {}", std::strerror(errno));
  bytes_ = {static_cast<std::byte*>(start), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

OutputFile::OutputFile(const std::string& path) : file_(path, std::ios::binary) {
  if (!file_) fail("cannot create it: {}", std::strerror(errno));
}

void OutputFile::write(std::span<const std::byte> bytes) {
  file_.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes)).flush();
  if (!file_) fail("cannot write it: {}", std::strerror(errno));
}

}  // namespace tutti::bert
