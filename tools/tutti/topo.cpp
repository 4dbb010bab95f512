#include "topo.hpp"

#include <fmt/core.h>

#include "settings/settings.hpp"
#include "support/error.hpp"
#include "topo_survey.hpp"
#include "topology/discovery.hpp"

namespace tutti::command {

std::vector<int> choose_gpus(const topology::Topology& machine, const std::vector<int>& gpus) {
  std::vector<int> present = devices_in_role(machine, topology::Role::kGpu);
  for (const int gpu : gpus) {
    if (gpu < 0 || gpu >= std::ssize(present))
      fail(ncclInvalidArgument, "there is no GPU {}: they count from 0, and the machine has {}", gpu,
           present.size());
  }
  std::erase_if(present, [&](int gpu) { return machine.devices[gpu].hidden; });
  return gpus.empty() ? present : gpus;
}

int topo(const std::vector<int>& gpus, TopoFormat format) {
  const Settings settings = read_settings();
  for (const std::string& warning : settings.warnings) fmt::print(stderr, "warning: {}\n", warning);

  const topology::Topology machine = topology::discover(settings.topology_file);
  const Survey survey = make_survey(machine, settings.topology_file, choose_gpus(machine, gpus));
  fmt::print("{}", format == TopoFormat::kDot ? as_dot(survey) : as_text(survey));
  if (std::fflush(stdout) != 0) fail_system("write the output");
  return 0;
}

}  // namespace tutti::command
