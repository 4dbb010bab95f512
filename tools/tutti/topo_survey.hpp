// What `tutti topo` shows, whatever the format.
#pragma once

#include <string>
#include <vector>

#include "topology/path.hpp"
#include "topology/topology.hpp"

namespace tutti::command {

/// A line of the machine's outline, or a box in its drawing.
struct Part {
  std::string title;
  std::string detail;
  double rate = 0;  ///< of its PCIe link
  int device = topology::kNone;
  std::vector<int> trail;  ///< the parts from the machine down to this one
};

/// A rank's GPU, and what was chosen for it in words.
struct Seat {
  int gpu = 0;
  std::string nic;
  std::string nic_path;
  std::string staging_node;
  std::string proxy_cpus;
};

struct Survey {
  topology::Topology machine;
  std::vector<Part> parts;  ///< the machine comes first
  std::vector<Seat> seats;  ///< by rank
  std::vector<int> ring;
};

/// `file` is empty for this machine.
Survey make_survey(const topology::Topology& machine, const std::string& file, const std::vector<int>& gpus);

std::string describe_rate(double rate);
std::string describe_path(const topology::Path& path);

std::string as_text(const Survey& survey);
std::string as_dot(const Survey& survey);

}  // namespace tutti::command
