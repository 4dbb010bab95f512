#include "bert/model/pass.hpp"

#include <fmt/core.h>

namespace tutti::bert {

Pass::Pass(std::span<const Encoder> parts, std::span<const Communicator* const> communicators,
           OverlapHook::Options options, const GemmCheck& check, const Queue& queue) {
  options.defers = parts.size() > 1;
  for (const Encoder& part : parts) {
    const Communicator& communicator = *communicators[parts_.size() % communicators.size()];
    const auto hook = [&](std::size_t half) {
      return OverlapHook(communicator.handle(), options, part.row_parallel(half), check, queue);
    };
    parts_.push_back(
        {&part, {.communicator = &communicator, .hooks = std::make_shared<Hooks>(Hooks{hook(0), hook(1)})}});
  }
}

void Pass::enqueue(Timeline* timeline) const {
  std::vector<Part> parts = parts_;
  for (Part& part : parts) part.options.timeline = timeline;
  for (std::size_t step = 0; step < parts.front().encoder->steps(); ++step) {
    for (const auto& [encoder, options] : parts) encoder->enqueue(step, options);
  }
}

void Pass::check_health() const {
  for (const Part& part : parts_) {
    if (part.options.communicator != nullptr) part.options.communicator->check_health();
  }
}

std::vector<float> Pass::infer() const {
  enqueue();
  std::vector<float> states;
  for (const Part& part : parts_) {
    const std::vector<float> own = part.encoder->hidden_states();
    states.insert(states.end(), own.begin(), own.end());
  }
  check_health();
  return states;
}

int Pass::blocks() const { return parts_.front().options.hooks->front().stat(tuttiOverlapBlocks); }

std::string Pass::describe() const {
  if (!parts_.front().options.hooks) return "ncclAllReduce, then a LayerNorm";
  const auto& [projection, down] = *parts_.front().options.hooks;
  const std::string blocks =
      fmt::format("on {} and {} blocks", projection.stat(tuttiOverlapBlocks), down.stat(tuttiOverlapBlocks));
  if (parts_.size() > 1) {
    const bool apart = parts_[0].options.communicator != parts_[1].options.communicator;
    return fmt::format("{} micro-batches{}, {}", parts_.size(), apart ? " with a communicator each" : "",
                       blocks);
  }
  const int first = projection.stat(tuttiOverlapChunks);
  const int second = down.stat(tuttiOverlapChunks);
  return first == 1 && second == 1 ? "in series" : fmt::format("{} and {} chunks, {}", first, second, blocks);
}

}  // namespace tutti::bert
