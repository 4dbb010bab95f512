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

/// What a communicator is made with.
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
  /// Whether its fp8 is that of older AMD GPUs.
  [[nodiscard]] bool fnuz() const { return fnuz_; }
  [[nodiscard]] ncclComm_t comm() const { return comm_.get(); }
  [[nodiscard]] tuttiStream_t stream() const { return harness::kOnGpu ? stream_.get() : nullptr; }

  /// An entry of ncclCommDump.
  [[nodiscard]] nlohmann::json fact(const char* name) const;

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

/// A rank on each of some devices, which may repeat.
class RankGroup {
 public:
  explicit RankGroup(const std::vector<int>& devices);

  [[nodiscard]] const std::vector<Rank>& ranks() const { return ranks_; }
  [[nodiscard]] const Rank& first() const { return ranks_.front(); }

  /// Makes a communicator, unless the ranks have one like it.
  void join(const Setup& setup = {});
  void leave();

  /// Runs `body` for all ranks at once, each on a thread, and passes on the first exception when all have
  /// ended.
  void each(const std::function<void(Rank&)>& body);

 private:
  std::vector<Rank> ranks_;
  std::optional<Setup> setup_;
};

}  // namespace tutti::doctor
