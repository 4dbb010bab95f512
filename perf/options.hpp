// The command line: rccl-tests' flags, and a few of our own.
#pragma once

#include <rccl/rccl.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "harness/layout.hpp"
#include "harness/platform.hpp"

namespace tutti::perf {

/// How the ranks' times are aggregated. The values are those of the -a flag.
enum class Average : std::uint8_t { kFirst, kMean, kMin, kMax };

enum class Registration : std::uint8_t { kNone, kLocal, kWindow };

enum class RecordsFormat : std::uint8_t { kJson, kCsv };

struct Options {
  harness::Pattern pattern = harness::Pattern::kAllReduce;
  int threads = 1;
  int ranks_per_thread = 1;

  std::size_t min_bytes = std::size_t{32} << 20;
  std::size_t max_bytes = std::size_t{32} << 20;
  std::size_t step_bytes = std::size_t{1} << 20;
  std::size_t step_factor = 1;
  std::vector<ncclDataType_t> types{ncclFloat};
  std::vector<ncclRedOp_t> ops{ncclSum};
  std::optional<int> root = 0;  ///< empty to sweep over all roots
  int cycles = 1;               ///< 0 is without end
  bool out_of_place = true;

  int iterations = 20;
  int warmups = 5;
  int grouped = 1;
  int graph_launches = 0;
  int trials = 1;
  int checks = 1;
  bool blocking = false;
  bool blocking_barrier = true;
  bool null_stream = false;
  bool cpu_time = false;
  bool rotate = false;
  Registration registration = Registration::kNone;
  int delay_microseconds = 0;
  int timeout_seconds = 0;
  int watchdog_seconds = 0;
  Average average = Average::kMean;
  harness::MemoryKind memory = harness::MemoryKind::kCoarse;

  std::function<int(int)> group_of_process;  ///< if set, each group has a communicator of its own
  std::optional<int> first_device;
  std::optional<double> min_bus_bandwidth;

  std::string versus;  ///< a library's path, "mpi", "copy", "pcie" or empty
  bool registers_peer = false;
  std::vector<std::string> peer_settings;  ///< each NAME=VALUE
  std::string json;                        ///< a file's path, or empty
  std::string records;                     ///< likewise
  RecordsFormat records_format = RecordsFormat::kJson;
  std::vector<std::string> notes;  ///< about flags that were accepted and have no effect

  [[nodiscard]] bool peer_is_library() const {
    return !versus.empty() && versus != "mpi" && versus != "copy" && versus != "pcie";
  }

  /// As in rccl-tests, a tenth below the minimum passes.
  [[nodiscard]] bool is_fast_enough(double bus_bandwidth) const {
    return bus_bandwidth >= 0.9 * min_bus_bandwidth.value_or(0);
  }

  /// The sizes of the sweep.
  [[nodiscard]] std::vector<std::size_t> sizes() const;
};

/// Returns the options, or an exit code after --help or an error. Prints only if `prints_messages`.
std::variant<Options, int> parse_options(harness::Pattern pattern, int argc, char** argv,
                                         bool prints_messages);

}  // namespace tutti::perf
