// The forward pass of a batch: whole, or as interleaved micro-batches.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "bert/model/encoder.hpp"

namespace tutti::bert {

/// Copies of a Pass share the same OverlapHook objects.
class Pass {
 public:
  /// A pass without overlap.
  Pass(const Encoder& encoder, const PassOptions& options) : parts_{{&encoder, options}} {}

  /// Collective. While one of `parts` communicates, the next computes. Parts use `communicators` round-robin:
  /// with one each, a part's all-reduce can begin before another's ends.
  Pass(std::span<const Encoder> parts, std::span<const Communicator* const> communicators,
       OverlapHook::Options options, const GemmCheck& check, const Queue& queue);

  /// Neither allocates device memory nor synchronizes, so it can be captured in a graph.
  void enqueue(Timeline* timeline = nullptr) const;

  /// Throws on an asynchronous error. Call it after synchronizing the stream.
  void check_health() const;

  /// Runs the pass, and returns the hidden states.
  [[nodiscard]] std::vector<float> infer() const;

  /// Describes the overlap schedule that Tutti chose, for the report.
  [[nodiscard]] std::string describe() const;

  /// The number of blocks that the first hook's all-reduce uses while it overlaps with computation.
  [[nodiscard]] int blocks() const;

 private:
  struct Part {
    const Encoder* encoder;
    PassOptions options;
  };

  std::vector<Part> parts_;
};

}  // namespace tutti::bert
