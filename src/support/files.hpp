// Helpers for reading small, user-edited text files.
#pragma once

#include <fstream>
#include <optional>
#include <string>

namespace tutti {

/// Reads at most `bytes` of a file. Returns nullopt, with errno set, if the file cannot be read.
inline std::optional<std::string> read_start_of(const std::string& path, std::size_t bytes) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  std::string contents(bytes, '\0');
  if (file.read(contents.data(), std::ssize(contents)).bad()) return std::nullopt;
  contents.resize(static_cast<std::size_t>(file.gcount()));
  return contents;
}

/// Strips a byte order mark, and the zero bytes of ASCII text that an editor saved as UTF-16.
inline std::string as_ascii(std::string contents) {
  if (contents.starts_with("\xff\xfe") || contents.starts_with("\xfe\xff"))
    std::erase(contents.erase(0, 2), '\0');
  if (contents.starts_with("\xef\xbb\xbf")) contents.erase(0, 3);
  return contents;
}

}  // namespace tutti
