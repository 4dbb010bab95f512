// The survey as a Graphviz graph: the PCIe tree from left to right, the ring, and the links between GPUs.

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "topo_survey.hpp"

namespace tutti::command {
namespace {

using topology::Role;

constexpr std::string_view kPreamble = R"(digraph machine {
  graph [rankdir=LR, nodesep=0.22, ranksep=0.5, fontname=Helvetica, labelloc=t]
  node [shape=box, style="rounded,filled", color=gray50, fillcolor=gray95, fontname=Helvetica, fontsize=10]
  edge [dir=none, color=gray50, fontname=Helvetica, fontsize=9]
)";
constexpr std::string_view kLinkStyle = R"(color="#2b6cb0", fontcolor="#2b6cb0")";
constexpr std::string_view kRingStyle = R"(dir=forward, color="#dd6b20", penwidth=2, arrowsize=0.6)";

std::string dot_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') quoted += '\\';
    quoted += c == '\n' ? 'n' : c;
  }
  return quoted + '"';
}

bool has_role(const Survey& survey, const OutlineEntry& entry, Role role) {
  return entry.device != topology::kNone && survey.machine.devices[entry.device].role == role;
}

std::string box_name(const Survey& survey, const OutlineEntry& entry) {
  return has_role(survey, entry, Role::kGpu) ? fmt::format("gpu{}", entry.device)
                                             : fmt::format("part{}", entry.trail.back());
}

std::string caption(const OutlineEntry& entry) {
  std::string text = entry.title;
  if (entry.rate > 0) text += fmt::format(" at {}", describe_rate(entry.rate));
  return entry.detail.empty() ? text : text + '\n' + entry.detail;
}

std::string draw_box(const Survey& survey, const OutlineEntry& entry) {
  std::string label = caption(entry);
  for (std::size_t rank = 0; rank < survey.placements.size(); ++rank) {
    const RankPlacement& placement = survey.placements[rank];
    if (placement.gpu != entry.device) continue;
    label += fmt::format("\nrank {}: NIC {}, node {}, CPUs {}", rank, placement.nic, placement.staging_node,
                         placement.proxy_cpus);
  }
  std::string_view fill;
  if (has_role(survey, entry, Role::kGpu)) fill = R"(, fillcolor="#c6f6d5")";
  if (has_role(survey, entry, Role::kNic)) fill = R"(, fillcolor="#fefcbf")";
  return fmt::format("  {} [label={}{}]\n", box_name(survey, entry), dot_string(label), fill);
}

/// Draws the PCIe tree. Omits NVSwitches, whose PCIe links carry no data, and bridges that lead only to them.
std::string draw_tree(const Survey& survey) {
  std::map<int, bool> carries_data;
  for (const OutlineEntry& entry : survey.entries) {
    if (entry.device == topology::kNone) continue;
    for (const int above : entry.trail) carries_data[above] |= !has_role(survey, entry, Role::kNvswitch);
  }
  std::string dot;
  for (const OutlineEntry& entry : survey.entries) {
    const auto found = carries_data.find(entry.trail.back());
    if (entry.trail.size() == 1 || (found != carries_data.end() && !found->second)) continue;
    dot += draw_box(survey, entry);
    if (entry.trail.size() == 2) continue;
    dot += fmt::format("  {} -> {}\n", box_name(survey, survey.entries[entry.trail.rbegin()[1]]),
                       box_name(survey, entry));
  }
  return dot;
}

/// The link rate if there are at least four GPUs and all pairs have identical direct links. Otherwise 0.
double all_to_all_rate(const topology::Topology& machine, const std::vector<int>& gpus) {
  if (gpus.size() < 4) return 0;
  const topology::Path first = find_path(machine, gpus[0], gpus[1]);
  for (const int a : gpus) {
    for (const int b : gpus) {
      if (a != b && (first.hops != 1 || is_pcie(first.kind) || find_path(machine, a, b) != first)) return 0;
    }
  }
  return first.rate;
}

/// NVSwitches are drawn as one hub, and so is a full mesh. A partitioned GPU's links attach
/// to its first partition.
std::string draw_links(const topology::Topology& machine, std::vector<int> gpus) {
  std::erase_if(gpus, [&](int gpu) { return whole_gpu(machine, gpu) != gpu; });
  std::string dot;
  const auto connect = [&](int gpu, const std::string& end, double rate) {
    dot +=
        fmt::format("  gpu{} -> {} [label={}, {}]\n", gpu, end, dot_string(describe_rate(rate)), kLinkStyle);
  };
  const auto add_box = [&](const std::string& name, const std::string& label) {
    dot += fmt::format("  {} [label={}, fillcolor=\"#bee3f8\"]\n", name, dot_string(label));
  };

  const double all_to_all = all_to_all_rate(machine, gpus);
  if (all_to_all > 0) {
    add_box("hub",
            fmt::format("{}\n{} between each two GPUs", name_of(find_path(machine, gpus[0], gpus[1]).kind),
                        describe_rate(all_to_all)));
    for (const int gpu : gpus) connect(gpu, "hub", 0);
    return dot;
  }
  for (const int gpu : gpus) {
    if (const double rate = nvswitch_rate(machine, gpu); rate > 0) connect(gpu, "hub", rate);
  }
  if (!dot.empty())
    add_box("hub", fmt::format("NVSwitch x {}", devices_in_role(machine, Role::kNvswitch).size()));
  for (const int gpu : gpus) {
    for (const topology::Link& link : machine.devices[gpu].links) {
      if (link.device > gpu || link.hops > 1) continue;
      const std::string name = fmt::format("link{}_{}", link.device, gpu);
      add_box(name,
              fmt::format("GPUs {} and {}\n{}, {}", link.device, gpu,
                          name_of(find_path(machine, gpu, link.device).kind), describe_rate(link.rate)));
      for (const int end : {link.device, gpu}) connect(end, name, 0);
    }
  }
  return dot;
}

std::string draw_ring(const Survey& survey) {
  std::string dot;
  for (std::size_t i = 0; i < survey.ring.size(); ++i) {
    const int from = survey.placements[survey.ring[i]].gpu;
    const int to = survey.placements[survey.ring[(i + 1) % survey.ring.size()]].gpu;
    if (from != to) dot += fmt::format("  gpu{} -> gpu{} [constraint=false, {}]\n", from, to, kRingStyle);
  }
  return dot;
}

}  // namespace

std::string as_dot(const Survey& survey) {
  const std::vector<int> gpus = devices_in_role(survey.machine, Role::kGpu);
  const std::string ring = draw_ring(survey);
  const std::string title =
      caption(survey.entries.front()) + (ring.empty() ? "" : "\nThe arrows are the ring.");

  std::string dot =
      fmt::format("{}  label={}\n{}  {{rank=same;", kPreamble, dot_string(title), draw_tree(survey));
  for (const int gpu : gpus) dot += fmt::format(" gpu{}", gpu);
  return dot + "}\n" + draw_links(survey.machine, gpus) + ring + "}\n";
}

}  // namespace tutti::command
