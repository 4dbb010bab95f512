#include "bert/model/pass.hpp"

#include <fmt/core.h>

namespace tutti::bert {

Pass::Pass(std::span<const Encoder> parts, const Communicator& tutti, Hook::Options options,
           const GemmCheck& check, const Queue& queue)
    : steps_{.communicator = &tutti} {
  options.defers = parts.size() > 1;
  for (const Encoder& part : parts) {
    const auto hook = [&](std::size_t half) {
      return Hook(tutti.handle(), options, part.contraction(half), check, queue);
    };
    parts_.push_back({&part, std::make_shared<Hooks>(Hooks{hook(0), hook(1)})});
  }
}

void Pass::enqueue(Timeline* timeline) const {
  for (std::size_t step = 0; step < parts_.front().encoder->steps(); ++step) {
    for (const auto& [encoder, hooks] : parts_) {
      encoder->enqueue(step, {steps_.kernels, steps_.communicator, hooks.get(), timeline});
    }
  }
}

void Pass::check_health() const {
  if (steps_.communicator != nullptr) steps_.communicator->check_health();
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

std::string Pass::describe() const {
  if (!parts_.front().hooks) return "ncclAllReduce, then a LayerNorm";
  const auto& [projection, down] = *parts_.front().hooks;
  const std::string blocks =
      fmt::format("on {} and {} blocks", projection.stat(tuttiOverlapBlocks), down.stat(tuttiOverlapBlocks));
  if (parts_.size() > 1) return fmt::format("{} micro-batches, {}", parts_.size(), blocks);
  const int first = projection.stat(tuttiOverlapChunks);
  const int second = down.stat(tuttiOverlapChunks);
  return first == 1 && second == 1 ? "in series" : fmt::format("{} and {} chunks, {}", first, second, blocks);
}

}  // namespace tutti::bert
