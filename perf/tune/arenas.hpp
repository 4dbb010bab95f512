// Real communicators for the search. A candidate reaches its communicator through a tuning file, so what is
// timed is what a user of the file will get.
#pragma once

#include <memory>
#include <string>

#include "bench.hpp"
#include "tune/search.hpp"

namespace tutti::perf {

/// All workers make each call together. It sets TUTTI_TUNING_FILE.
class Arenas {
 public:
  /// `most_bytes` is the largest Work::bytes.
  Arenas(Worker& worker, std::uint64_t most_bytes, int trials);
  Arenas(const Arenas&) = delete;
  Arenas& operator=(const Arenas&) = delete;
  ~Arenas();

  [[nodiscard]] const std::string& device() const { return device_; }
  [[nodiscard]] const TuningKey& key() const { return key_; }
  [[nodiscard]] std::uint32_t threads() const { return threads_; }

  /// Without a candidate, the third communicator has the default too.
  Arena open(Kind kind, std::optional<Candidate> candidate);

 private:
  void describe();
  void use_rules(std::vector<TunedRule> rules) const;
  std::shared_ptr<Library> open_library();

  Worker& worker_;
  Rank rank_;
  Options options_;
  std::string scratch_;  ///< a file
  std::string device_;
  TuningKey key_;
  std::uint32_t threads_ = 1;
  harness::Stream stream_;
  std::array<harness::Buffer, 2> buffers_;
  std::shared_ptr<Library> standard_;
  std::shared_ptr<Library> twin_;
  std::array<std::optional<Workload>, 2> workloads_;  ///< by whether the collective reduces
};

}  // namespace tutti::perf
