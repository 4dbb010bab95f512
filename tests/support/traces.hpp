// Reading the files that TUTTI_TRACE writes.
#pragma once

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace tutti::test {

/// The trace file of `rank`. `folder` must hold the traces of one communicator only.
inline std::string trace_file(const std::string& folder, int rank) {
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(folder)) {
    if (file.string().ends_with("-rank" + std::to_string(rank) + ".json")) return file;
  }
  return "";
}

/// The events that stand for whole launches. Throws unless the file is JSON.
inline std::vector<nlohmann::json> launches_in(const std::string& file) {
  std::vector<nlohmann::json> launches;
  for (const nlohmann::json& event : nlohmann::json::parse(std::ifstream(file))) {
    if (event.at("ph") == "X" && event.contains("args")) launches.push_back(event);
  }
  return launches;
}

}  // namespace tutti::test
