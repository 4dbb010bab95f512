#include "records.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <set>

#include "harness/numbers.hpp"

namespace tutti::perf {
namespace {

using Record = nlohmann::ordered_json;

constexpr std::array<std::string_view, harness::kPatternNames.size()> kRecordNames{
    "AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Reduce",
    "Gather",    "Scatter",   "AlltoAll",      "AlltoAllv", "SendRecv"};

std::string format_csv(const Record& records) {
  std::string text =
      "numCycle,collective,nodes,ranks,rankspernode,gpusperrank,size,type,redop,inplace,time,algbw,busbw,#"
      "wrong\n";
  for (const Record& record : records) {
    std::vector<std::string> fields;
    for (const Record& field : record) fields.push_back(field.dump());
    text += fmt::format("{}\n", fmt::join(fields, ","));
  }
  return text;
}

}  // namespace

std::string format_records(const Options& options, const Results& results) {
  // In these records a rank is a process.
  const int gpus_per_process = options.threads * options.ranks_per_thread;
  const std::size_t processes = results.ranks.size() / static_cast<std::size_t>(gpus_per_process);
  std::set<std::string> hosts;
  for (const RankInfo& rank : results.ranks) hosts.insert(rank.host.data());

  Record records = Record::array();
  const auto add = [&](const Row& row, const Measurement& measurement, int in_place) {
    records.push_back({{"numCycle", row.cycle},
                       {"name", kRecordNames.at(static_cast<std::size_t>(row.call.pattern))},
                       {"nodes", hosts.size()},
                       {"ranks", processes},
                       {"ranksPerNode", processes / hosts.size()},
                       {"gpusPerRank", gpus_per_process},
                       {"size", row.bytes},
                       {"type", harness::kTypeNames.at(row.call.type)},
                       {"redop", reduces(row.call.pattern) ? harness::kOpNames.at(row.call.op) : "none"},
                       {"inPlace", in_place},
                       {"time", measurement.microseconds},
                       {"algBw", row.algorithm_bandwidth(measurement)},
                       {"busBw", row.bus_bandwidth(measurement)},
                       {"wrong", measurement.wrong ? std::to_string(*measurement.wrong) : "N/A"}});
  };
  for (const Row& row : results.rows) {
    if (row.out_of_place) add(row, row.out_of_place->tutti, 0);
    add(row, row.in_place.tutti, 1);
  }
  return options.records_format == RecordsFormat::kCsv ? format_csv(records) : records.dump(2) + "\n";
}

}  // namespace tutti::perf
