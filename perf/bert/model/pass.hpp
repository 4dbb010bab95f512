// The forward pass of a batch: whole, or as micro-batches that take turns.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "bert/model/encoder.hpp"

namespace tutti::bert {

/// Copies share their hooks.
class Pass {
 public:
  /// Without hooks.
  Pass(const Encoder& encoder, const Steps& steps) : parts_{{&encoder, nullptr}}, steps_(steps) {}

  /// Collective. While one of several `parts` communicates, the next computes.
  Pass(std::span<const Encoder> parts, const Communicator& tutti, Hook::Options options,
       const GemmCheck& check, const Queue& queue);

  /// It neither allocates device memory nor waits, so it can be captured.
  void enqueue(Timeline* timeline = nullptr) const;

  /// Throws if what has been waited for failed.
  void check_health() const;

  /// Runs it, and gives the hidden states.
  [[nodiscard]] std::vector<float> infer() const;

  /// What Tutti has chosen, in words.
  [[nodiscard]] std::string describe() const;

 private:
  struct Part {
    const Encoder* encoder;
    std::shared_ptr<Hooks> hooks;
  };

  std::vector<Part> parts_;
  Steps steps_;
};

}  // namespace tutti::bert
