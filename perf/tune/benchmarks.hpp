// Benchmarks on real communicators, for search(). A candidate is applied through a tuning file, so the timed
// path is the one that users of the file get.
#pragma once

#include <memory>
#include <string>

#include "bench.hpp"
#include "tune/search.hpp"

namespace tutti::perf {

/// Every member function that creates a communicator is collective. The constructor sets TUTTI_TUNING_FILE.
class BenchmarkFactory {
 public:
  /// `max_bytes` is the largest Work::bytes to be timed.
  BenchmarkFactory(Worker& worker, std::uint64_t max_bytes, int trials);
  BenchmarkFactory(const BenchmarkFactory&) = delete;
  BenchmarkFactory& operator=(const BenchmarkFactory&) = delete;
  ~BenchmarkFactory();

  [[nodiscard]] const std::string& device() const { return device_; }
  [[nodiscard]] const TuningKey& key() const { return key_; }
  [[nodiscard]] std::uint32_t threads() const { return threads_; }

  /// Without a candidate, all three communicators use the default plan.
  Benchmark open(Kind kind, std::optional<Candidate> candidate);

 private:
  void read_comm_info();
  void use_rules(std::vector<MeasuredRule> rules) const;
  std::shared_ptr<Library> open_library();

  Worker& worker_;
  Rank rank_;
  Options options_;
  std::string tuning_path_;  ///< a temporary file
  std::string device_;
  TuningKey key_;
  std::uint32_t threads_ = 1;
  harness::Stream stream_;
  std::array<harness::Buffer, 2> buffers_;
  std::shared_ptr<Library> baseline_;
  std::shared_ptr<Library> control_;
  std::array<std::optional<Workload>, 2> workloads_;  ///< indexed by whether the collective reduces
};

}  // namespace tutti::perf
