#include "report.hpp"

#include <fmt/core.h>
#include <fmt/ranges.h>
#include <tutti/config.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "harness/numbers.hpp"

namespace tutti::perf {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kJsonVersion = 1;

std::string_view op_name(const harness::Case& call) {
  return reduces(call.pattern) ? harness::kOpNames.at(call.op) : "none";
}

int root_of(const harness::Case& call) { return has_root(call.pattern) ? call.root : -1; }

std::string format_time(double microseconds) {
  int decimals = microseconds < 100 ? 2 : 1;
  if (microseconds >= 10000) decimals = 0;
  return fmt::format("{:7.{}f}", microseconds, decimals);
}

std::string format_wrong(const Measurement& measurement) {
  return measurement.wrong ? std::to_string(*measurement.wrong) : "N/A";
}

std::string format_column_titles(const Options& options) {
  const std::vector<std::string_view> placements =
      options.out_of_place ? std::vector<std::string_view>{"out-of-place", "in-place"}
                           : std::vector<std::string_view>{"in-place"};
  constexpr std::string_view kLead = "# {:>10}  {:>12}  {:>8}  {:>6}  {:>6}";
  std::string groups = fmt::format(kLead, "", "", "", "", "");
  std::string names = fmt::format(kLead, "size", "count", "type", "redop", "root");
  std::string units = fmt::format(kLead, "(B)", "(elements)", "", "", "");
  for (const std::string_view placement : placements) {
    groups += fmt::format("  {:^30}", placement);
    names += fmt::format("  {:>7}  {:>6}  {:>6} {:>6}", options.cpu_time ? "cputime" : "time", "algbw",
                         "busbw", "#wrong");
    units += fmt::format("  {:>7}  {:>6}  {:>6} {:>6}", "(us)", "(GB/s)", "(GB/s)", "");
  }
  for (const std::string_view placement : placements) {
    if (options.versus.empty()) break;
    groups += fmt::format("  {:^22}", fmt::format("peer {}", placement));
    names += fmt::format("  {:>7} {:>6}  {:>6}", "time", "#wrong", "ratio");
    units += fmt::format("  {:>7} {:>6}  {:>6}", "(us)", "", "");
  }
  return fmt::format("{}\n{}\n{}\n", groups, names, units);
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json(nullptr);
}

Json to_json(const Row& row, const Measurement& measurement) {
  return {{"time_us", measurement.microseconds},
          {"algbw_gbps", row.algorithm_bandwidth(measurement)},
          {"busbw_gbps", row.bus_bandwidth(measurement)},
          {"wrong", or_null(measurement.wrong)}};
}

Json to_json(const Row& row, const Cell& cell) {
  Json json = to_json(row, cell.tutti);
  json["peer"] = cell.peer ? to_json(row, *cell.peer) : Json(nullptr);
  json["ratio"] = or_null(cell.ratio());
  return json;
}

}  // namespace

Summary summarise(const Results& results) {
  Summary summary;
  double cells = 0;
  double ratios = 0;
  double logs = 0;
  for (const Row& row : results.rows) {
    for (const Cell& cell : row.cells()) {
      summary.wrong += cell.tutti.wrong.value_or(0) + cell.peer.value_or(Measurement{}).wrong.value_or(0);
      summary.bus_bandwidth += row.bus_bandwidth(cell.tutti);
      ++cells;
      const std::optional<double> ratio = cell.ratio();
      if (!ratio || row.bytes == 0) continue;
      summary.min_ratio = std::min(summary.min_ratio.value_or(*ratio), *ratio);
      logs += std::log(*ratio);
      ++ratios;
    }
  }
  if (cells > 0) summary.bus_bandwidth /= cells;
  if (ratios > 0) summary.mean_ratio = std::exp(logs / ratios);
  return summary;
}

std::string format_heading(const Options& options, const Results& results) {
  const bool by_factor = options.step_factor > 1;
  std::string text = fmt::format(
      "# nThread {} nGpus {} minBytes {} maxBytes {} step: {}({}) warmup iters: {} iters: {} agg iters: {} "
      "validation: {} graph: {}\n#\n",
      options.threads, options.ranks_per_thread, options.min_bytes, options.max_bytes,
      by_factor ? options.step_factor : options.step_bytes, by_factor ? "factor" : "bytes", options.warmups,
      options.iterations, options.grouped, options.checks, options.graph_launches);
  for (const std::string& note : options.notes) text += fmt::format("# Note: {}\n", note);
  text += "# Using devices\n";
  for (const RankInfo& rank : results.ranks) {
    text += fmt::format("#   Rank {:2}{} Pid {:6} on {:>10} device {:2} [{}] {}\n", rank.rank,
                        options.group_of_process ? fmt::format(" Group {:2}", rank.group) : "", rank.pid,
                        rank.host.data(), rank.device, rank.bus_id.data(), rank.name.data());
  }
  text += "#\n";
  for (const LibraryInfo& library : results.libraries) {
    text += fmt::format("# {}: {}; init and first call {:.3f} s",
                        &library == results.libraries.data() ? "Library" : "Peer", library.name,
                        library.init_seconds);
    text += library.mib_per_rank
                ? fmt::format(", {:.0f} MiB of device memory a rank\n", *library.mib_per_rank)
                : "\n";
  }
  if (!options.peer_settings.empty())
    text += fmt::format("# Peer's settings: {}\n", fmt::join(options.peer_settings, " "));
  return text + "#\n" + format_column_titles(options);
}

std::string format_row(const Options& options, const Row& row) {
  std::string text = fmt::format("{:12}  {:12}  {:>8}  {:>6}  {:6}", row.bytes, row.call.count,
                                 harness::kTypeNames.at(row.call.type), op_name(row.call), root_of(row.call));
  for (const Cell& cell : row.cells()) {
    text += fmt::format("  {}  {:6.2f}  {:6.2f}  {:>5}", format_time(cell.tutti.microseconds),
                        row.algorithm_bandwidth(cell.tutti), row.bus_bandwidth(cell.tutti),
                        format_wrong(cell.tutti));
  }
  for (const Cell& cell : row.cells()) {
    if (cell.peer) {
      text += fmt::format("  {}  {:>5}  {:6.2f}", format_time(cell.peer->microseconds),
                          format_wrong(*cell.peer), cell.ratio().value_or(0));
    } else if (!options.versus.empty()) {
      text += fmt::format("  {0:>7}  {0:>5}  {0:>6}", "N/A");
    }
  }
  return text + "\n";
}

std::string format_summary(const Options& options, const Summary& summary) {
  const char* const verdict = options.is_fast_enough(summary.bus_bandwidth) ? " OK" : " FAILED";
  std::string text = fmt::format("# Out of bounds values : {} {}\n# Avg bus bandwidth    : {:g}{}\n",
                                 summary.wrong, summary.wrong == 0 ? "OK" : "FAILED", summary.bus_bandwidth,
                                 options.min_bus_bandwidth ? verdict : "");
  if (summary.mean_ratio && summary.min_ratio) {
    text += fmt::format("# Peer's time / Tutti's: geometric mean {:.2f}, least {:.2f}\n", *summary.mean_ratio,
                        *summary.min_ratio);
  }
  return text + "#\n";
}

std::string format_json(const Options& options, const Results& results) {
  const Summary summary = summarise(results);
  Json json{{"format", "tutti-perf"},
            {"version", kJsonVersion},
            {"collective", name_of(options.pattern)},
            {"backend", TUTTI_BACKEND},
            {"method",
             {{"iterations", options.iterations},
              {"warmups", options.warmups},
              {"grouped", options.grouped},
              {"graph_launches", options.graph_launches},
              {"trials", options.trials},
              {"checks", options.checks},
              {"blocking", options.blocking},
              {"registration", static_cast<int>(options.registration)},
              {"peer_registered", options.registers_peer},
              {"peer_settings", options.peer_settings},
              {"cpu_time", options.cpu_time}}},
            {"summary",
             {{"wrong", summary.wrong},
              {"mean_busbw_gbps", summary.bus_bandwidth},
              {"geometric_mean_ratio", or_null(summary.mean_ratio)},
              {"least_ratio", or_null(summary.min_ratio)}}}};
  for (const RankInfo& rank : results.ranks) {
    json["ranks"].push_back(
        {{"host", rank.host.data()}, {"bus_id", rank.bus_id.data()}, {"device", rank.name.data()}});
  }
  for (const LibraryInfo& library : results.libraries) {
    json["libraries"].push_back({{"name", library.name},
                                 {"init_seconds", library.init_seconds},
                                 {"device_mib_per_rank", or_null(library.mib_per_rank)}});
  }
  for (const Row& row : results.rows) {
    json["rows"].push_back(
        {{"bytes", row.bytes},
         {"count", row.call.count},
         {"type", harness::kTypeNames.at(row.call.type)},
         {"op", op_name(row.call)},
         {"root", root_of(row.call)},
         {"out_of_place", row.out_of_place ? to_json(row, *row.out_of_place) : Json(nullptr)},
         {"in_place", to_json(row, row.in_place)}});
  }
  return json.dump(2) + "\n";
}

}  // namespace tutti::perf
