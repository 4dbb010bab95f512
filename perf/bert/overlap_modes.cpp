#include "bert/overlap_modes.hpp"

#include <algorithm>

#include "bert/failure.hpp"

namespace tutti::bert {

std::vector<Split> wanted_splits(const Options& options, std::size_t sequences, int ranks) {
  std::vector<Split> splits;
  for (const Split split : {Split{"halves", 2}, Split{"quarters", 4}}) {
    const bool named = options.overlap == split.name;
    if (named && sequences < split.parts)
      fail("--overlap {} needs at least {} sequences", split.name, split.parts == 2 ? "two" : "four");
    if (named || (sequences >= split.parts && compares_modes(options, ranks))) splits.push_back(split);
  }
  return splits;
}

std::vector<OverlapMode> make_modes(const Options& options, const Model& model,
                                    std::span<const Communicator* const> communicators, const Timer& timer) {
  constexpr int kForcedChunks = 4;
  const auto hooked = [&](std::span<const Encoder> parts, int chunks, std::size_t comm_count = 1,
                          int blocks = 0) {
    return Pass(parts, communicators.first(comm_count), {chunks, blocks != 0 ? blocks : options.blocks},
                model.check, model.queue);
  };
  const auto micro_batches = [&](std::span<const Encoder> parts) {
    std::vector passes{hooked(parts, 1)};
    if (communicators.size() < parts.size()) return passes.front();
    // Autotuning chose the block count for one communicator. Try dividing twice that count among the
    // communicators, and also the count itself.
    const int alone = passes.front().blocks();
    const auto share = [&](int blocks) { return std::max(blocks / static_cast<int>(parts.size()), 1); };
    passes.push_back(hooked(parts, 1, parts.size(), share(2 * alone)));
    if (options.blocks == 0) passes.push_back(hooked(parts, 1, parts.size(), share(alone)));
    return timer.fastest(passes);
  };
  const std::span whole(&model.whole, 1);
  const Pass plain(model.whole, {.communicator = communicators.front()});
  const bool all = compares_modes(options, timer.worker.count());
  const auto wanted = [&](std::string_view name) { return all || options.overlap == name; };

  std::vector<OverlapMode> modes;
  std::vector<Pass> candidates;
  if (wanted("unfused")) modes.push_back({"unfused", plain});
  if (wanted("off")) modes.push_back({"off", candidates.emplace_back(hooked(whole, 1))});
  if (wanted("chunks")) modes.push_back({"chunks", hooked(whole, kForcedChunks)});
  for (const auto& [name, parts] : model.splits)
    modes.push_back({std::string(name), candidates.emplace_back(micro_batches(parts))});
  if (!wanted("auto")) return modes;

  // Tutti's autotuning chooses the chunks. It cannot see micro-batches, so whole passes are timed for those.
  candidates.push_back(timer.worker.count() > 1 ? hooked(whole, 0) : plain);
  if (all) candidates.push_back(plain);
  modes.push_back({"auto", all ? timer.fastest(candidates) : candidates.back()});
  return modes;
}

}  // namespace tutti::bert
