// The ranks of a check, which use the library as an application does.
#pragma once

#include <rccl/rccl.h>

#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>
#include <vector>

#include "harness/api.hpp"

namespace tutti::doctor {

/// Throws std::runtime_error, with the library's message, unless `result` is ncclSuccess.
inline void check(ncclResult_t result) { harness::Api{}.check(result); }

/// The settings that a communicator is created with.
struct Setup {
  std::string_view variant = "auto";  ///< TUTTI_ALGO
  int max_blocks = NCCL_CONFIG_UNDEF_INT;

  bool operator==(const Setup&) const = default;
};

class Rank {
 public:
  /// Expects `device` to be current.
  Rank(int number, int ranks, int device);

  void join(const ncclUniqueId& id, int max_blocks = NCCL_CONFIG_UNDEF_INT);
  void leave() { comm_.reset(); }

  [[nodiscard]] int number() const { return number_; }
  [[nodiscard]] int ranks() const { return ranks_; }
  [[nodiscard]] int device() const { return device_; }
  /// Whether the device uses the fnuz fp8 encodings of older AMD GPUs.
  [[nodiscard]] bool fnuz() const { return fnuz_; }
  [[nodiscard]] ncclComm_t comm() const { return comm_.get(); }
  [[nodiscard]] tuttiStream_t stream() const { return harness::kOnGpu ? stream_.get() : nullptr; }

  /// An entry of ncclCommDump.
  [[nodiscard]] nlohmann::json dump_entry(const char* name) const;

  /// Waits for the stream, and throws if a call on it has failed.
  void synchronize() const;

 private:
  int number_;
  int ranks_;
  int device_;
  bool fnuz_ = harness::describe_device().fnuz;
  harness::Stream stream_ = harness::create_stream();
  std::unique_ptr<ncclComm, decltype(&ncclCommAbort)> comm_{nullptr, ncclCommAbort};
};

/// One rank on each of `devices`, which may repeat.
class RankGroup {
 public:
  explicit RankGroup(const std::vector<int>& devices);

  [[nodiscard]] const std::vector<Rank>& ranks() const { return ranks_; }
  [[nodiscard]] const Rank& first() const { return ranks_.front(); }

  /// Creates a communicator, unless the current one has the same `setup`.
  void join(const Setup& setup = {});
  void leave();

  /// Runs `body` for each rank on its own thread. Waits for all threads, then rethrows the first exception.
  void each(const std::function<void(Rank&)>& body);

 private:
  std::vector<Rank> ranks_;
  std::optional<Setup> setup_;
};

}  // namespace tutti::doctor
