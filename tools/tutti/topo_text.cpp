// The survey as text: an outline, the choices for each rank, and the paths.

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "topo_survey.hpp"

namespace tutti::command {
namespace {

using Table = std::vector<std::vector<std::string>>;

std::string aligned(const Table& table) {
  std::map<std::size_t, std::size_t> widths;
  for (const auto& row : table) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : table) {
    for (std::size_t i = 0; i < row.size(); ++i) text += fmt::format("{:<{}}  ", row[i], widths[i]);
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

std::string outline_text(std::vector<OutlineEntry> entries) {
  std::string text = aligned({{entries.front().title, entries.front().detail}});
  entries.erase(entries.begin());
  std::ranges::sort(entries, {}, &OutlineEntry::trail);
  Table table;
  for (const OutlineEntry& entry : entries) {
    const std::string indent(2 * (entry.trail.size() - 1), ' ');
    table.push_back({indent + entry.title, describe_rate(entry.rate), entry.detail});
  }
  return text + aligned(table);
}

std::string placements_text(const Survey& survey) {
  Table table{{"RANK", "GPU", "STAGING NODE", "PROXY CPUS", "NIC", "PATH TO NIC"}};
  for (const RankPlacement& placement : survey.placements) {
    table.push_back({std::to_string(table.size() - 1), std::to_string(placement.gpu), placement.staging_node,
                     placement.proxy_cpus, placement.nic, placement.nic_path});
  }
  std::string ring = "\nRing of ranks:";
  for (const int rank : survey.ring) ring += fmt::format(" {}", rank);
  return aligned(table) + ring + '\n';
}

/// A to Z, and then A1 to Z1 and so on.
std::string letter(std::size_t index) {
  return static_cast<char>('A' + index % 26) + (index < 26 ? "" : std::to_string(index / 26));
}

/// A matrix with a letter for each pair of ranks, and a legend of the letters' paths from near to far.
std::string paths_text(const Survey& survey) {
  const std::size_t ranks = survey.placements.size();
  Table matrix(ranks + 1, std::vector<std::string>(ranks + 1, "."));
  matrix[0][0] = "RANK";
  std::map<topology::Path, std::vector<std::string*>> cells;
  for (std::size_t a = 0; a < ranks; ++a) {
    matrix[0][a + 1] = matrix[a + 1][0] = std::to_string(a);
    for (std::size_t b = 0; b < ranks; ++b) {
      if (a != b)
        cells[find_path(survey.machine, survey.placements[a].gpu, survey.placements[b].gpu)].push_back(
            &matrix[a + 1][b + 1]);
    }
  }
  Table legend;
  for (const auto& [path, alike] : cells) {
    for (std::string* cell : alike) *cell = letter(legend.size());
    legend.push_back({*alike.front(), describe_path(path)});
  }
  return aligned(matrix) + '\n' + aligned(legend);
}

}  // namespace

std::string as_text(const Survey& survey) {
  std::string text = outline_text(survey.entries) + '\n';
  if (survey.placements.empty()) return text + "It has no AMD or NVIDIA GPU.\n";
  text += placements_text(survey);
  if (survey.placements.size() == 1) return text;
  text += '\n' + paths_text(survey);
  if (std::ranges::all_of(survey.machine.devices, [](const auto& device) { return device.links.empty(); }))
    text +=
        "\nNo xGMI or NVLink is known. NVLink needs hwloc's NVML plugin, and xGMI in an export its RSMI "
        "plugin.\n";
  return text;
}

}  // namespace tutti::command
