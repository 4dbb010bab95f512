// Compares what a binary imports from RCCL or NCCL with what this build of Tutti has.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace tutti::command {

struct Imports {
  std::set<std::string> functions;
  std::set<std::string> libraries;  ///< all that the binary links, without their ".so" and version

  /// Adds the imports of an ELF file. Any other file adds nothing.
  void add_binary(const std::filesystem::path& path);
  /// Adds those of every shared library under `folder`.
  void add_folder(const std::filesystem::path& folder);

  /// A phrase for each need that Tutti's `library` does not meet, such as "needs the nvidia back end, ...".
  [[nodiscard]] std::vector<std::string> unmet_by(const std::filesystem::path& library) const;
};

/// The library that stands in for RCCL or NCCL. Throws if it is missing.
std::filesystem::path drop_in_library();

/// Warns of what the programs among `words`, or the PyTorch of a Python among them, need and Tutti lacks.
void warn_of_unmet_imports(const std::vector<std::string>& words);

}  // namespace tutti::command
