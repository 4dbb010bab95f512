#include "plan.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "algorithms/variants.hpp"
#include "plan/planner.hpp"
#include "plan/signature.hpp"
#include "settings/settings.hpp"
#include "support/error.hpp"
#include "support/math.hpp"
#include "support/text.hpp"
#include "topo.hpp"
#include "topology/architecture.hpp"
#include "topology/discovery.hpp"
#include "topology/ring.hpp"

namespace tutti::command {
namespace {

Kind kind_named(const std::string& name) {
  const auto* found = std::ranges::find(kKindNames, normalize_name(name), normalize_name);
  if (found == kKindNames.end())
    fail(ncclInvalidArgument, "there is no operation {}; there are {}", name, fmt::join(kKindNames, ", "));
  return static_cast<Kind>(found - kKindNames.begin());
}

std::string describe_bytes(double bytes) {
  if (bytes == 0) return "-";
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  std::size_t unit = 0;
  for (; bytes >= kKiB && unit + 1 < kUnits.size(); ++unit) bytes /= kKiB;
  return fmt::format("{:.4g} {}", bytes, kUnits.at(unit));
}

/// Returns the ranks of a host in the order of their ring.
std::vector<int> add_gpus(MachineFacts& facts, const PlanOptions& options, const Settings& settings) {
  const topology::Topology machine = topology::discover(settings.topology_file);
  const std::vector<int> gpus = choose_gpus(machine, options.gpus);
  if (gpus.empty())
    fail(ncclInvalidArgument,
         "the machine has no GPU; give --cpu-ranks, or another machine in TUTTI_TOPOLOGY_FILE");
  std::size_t ranks_per_gpu = 1;
  for (const int gpu : gpus)
    ranks_per_gpu = std::max<std::size_t>(ranks_per_gpu, std::ranges::count(gpus, gpu));

  facts.links = summarize_links(machine, gpus);
  facts.interconnect = ranks_per_gpu == gpus.size() ? Interconnect::kOneGpu : Interconnect::kGpuLinks;
  if (!facts.links.peer_access || !settings.peer_memory) facts.interconnect = Interconnect::kHostStaged;
  // A topology does not give a GPU's resources, so these are an MI300X's or an H100's.
  const bool amd = machine.devices.at(gpus[0]).vendor == topology::Vendor::kAmd;
  facts.max_block_threads = architecture_of(amd ? "gfx942" : "sm_90").threads;
  facts.compute_units = (amd ? 304 : 132) / static_cast<std::uint32_t>(ranks_per_gpu);
  facts.shares_devices = ranks_per_gpu > 1;
  return ring_order(machine, gpus);
}

MachineModel model_from_options(const PlanOptions& options, const Settings& settings) {
  MachineFacts facts{
      .limits = {settings.min_blocks.value_or(1), settings.max_blocks.value_or(CommLimits::kNone),
                 settings.buff_size.value_or(CommLimits::kNone)},
      .choice = settings.choice};
  const std::vector<int> ring =
      options.cpu_ranks == 0 ? add_gpus(facts, options, settings) : std::vector<int>(options.cpu_ranks);
  if (ring.size() * options.hosts > kMaxRanks)
    fail(ncclInvalidArgument, "a communicator has at most {} ranks", kMaxRanks);

  std::vector<Placement::Location> places;
  for (int rank = 0; rank < std::ssize(ring) * options.hosts; ++rank) {
    const auto ring_index = std::ranges::find(ring, rank % std::ssize(ring)) - ring.begin();
    places.push_back({rank / ring.size(), static_cast<int>(ring_index)});
  }
  facts.ranks = static_cast<int>(places.size());
  facts.placement = Placement(places);
  return model_machine(facts);
}

void print_machine(const MachineModel& machine) {
  const LinkModel& link_model = machine.link_model;
  if (machine.placement.max_local_ranks() > 1) {
    fmt::print("Within a host: {}, {:.4g} GB/s for each {}; ring {}\n", name_of(machine.interconnect),
               link_model.link_rate / 1000, link_model.rate_is_shared ? "rank" : "pair",
               fmt::join(machine.placement.ranks_on(0), " "));
  }
  if (machine.fabric) {
    fmt::print("Between hosts: {:.4g} GB/s for each rank and {:.4g} us, assumed\n",
               machine.fabric->nominal_speed.rate / 1000, machine.fabric->nominal_speed.latency);
  }
}

void print_plans(const MachineModel& machine, Kind kind, std::uint64_t bytes) {
  const Plan chosen = plan_collective(machine, kind, bytes);
  constexpr std::string_view kRow = "{:<16}{:>12}{:>8}{:>11}{:>12}{:>12}{:>13}  {}";
  const auto print_row = [&](const auto&... cells) {
    fmt::print("{}\n", trim(fmt::format(fmt::runtime(kRow), cells...)));
  };
  const auto print_plan = [&](const Plan& plan, std::string_view note) {
    print_row(name_of(plan.variant), fmt::format("{:.1f}", plan.microseconds), plan.grid.blocks,
              describe_bytes(plan.piece), describe_bytes(plan.link_bytes), describe_bytes(plan.rank_bytes),
              describe_bytes(plan.network_bytes), note);
  };

  fmt::print("\n");
  print_row("variant", "time (us)", "blocks", "piece", "to a peer", "in the host", "out of it", "");
  print_plan(chosen, "chosen");
  for (const Plan& plan : list_plans(machine, kind, bytes)) {
    if (plan.variant == chosen.variant) continue;
    const std::string_view reason = why_excluded(machine, plan.variant, kind);
    if (plan.microseconds >= chosen.microseconds) {
      print_plan(plan, "");
    } else {
      print_plan(plan, fmt::format("passed over: {}", reason.empty() ? "a setting rules it out" : reason));
    }
  }
  fmt::print("\nTimes are predictions, without the launch. Bytes are those that the busiest rank sends.\n");
}

}  // namespace

int plan(const PlanOptions& options) {
  const Settings settings = read_settings();
  if (!settings.errors.empty()) throw Error(ncclInvalidArgument, settings.errors.front());
  const Kind kind = kind_named(options.operation);
  const MachineModel machine = model_from_options(options, settings);
  const auto ranks = static_cast<std::uint64_t>(machine.placement.ranks());

  fmt::print("{} of {} among {} rank{} on {} host{}\n", name_of(kind),
             describe_bytes(static_cast<double>(options.bytes)), ranks, ranks == 1 ? "" : "s", options.hosts,
             options.hosts == 1 ? "" : "s");
  print_machine(machine);
  print_plans(machine, kind, has_part_per_rank(kind) ? ceil_div(options.bytes, ranks) : options.bytes);
  if (std::fflush(stdout) != 0) fail_system("write the output");
  return 0;
}

}  // namespace tutti::command
