// What `tutti topo` shows, whatever the format.
#pragma once

#include <string>
#include <vector>

#include "topology/path.hpp"
#include "topology/topology.hpp"

namespace tutti::command {

/// A line of the machine's outline, or a box in its drawing.
struct OutlineEntry {
  std::string title;
  std::string detail;
  double rate = 0;  ///< of its PCIe link
  int device = topology::kNone;
  std::vector<int> trail;  ///< indices in Survey::entries, from the root down to this entry
};

/// A rank's GPU and, as text, the NIC, NUMA node and CPUs chosen for the rank.
struct RankPlacement {
  int gpu = 0;
  std::string nic;
  std::string nic_path;
  std::string staging_node;
  std::string proxy_cpus;
};

struct Survey {
  topology::Topology machine;
  std::vector<OutlineEntry> entries;      ///< the machine comes first
  std::vector<RankPlacement> placements;  ///< by rank
  std::vector<int> ring;
};

/// `file` is empty for this machine.
Survey make_survey(const topology::Topology& machine, const std::string& file, const std::vector<int>& gpus);

std::string describe_rate(double rate);
std::string describe_path(const topology::Path& path);

std::string as_text(const Survey& survey);
std::string as_dot(const Survey& survey);

}  // namespace tutti::command
