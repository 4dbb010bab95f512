#include "support/random_program.hpp"

#include <algorithm>

namespace tutti::test {
namespace {

bool splits_input(Step::Kind kind) {
  return kind == Step::kReduceScatter || kind == Step::kAllToAll || kind == Step::kAllToAllv;
}
bool splits_output(Step::Kind kind) {
  return kind == Step::kAllGather || kind == Step::kAllToAll || kind == Step::kAllToAllv;
}

/// Whether `step` sends back the buffer that `earlier` received. In a group, such a pair can mean a swap.
bool echoes(const Step& step, const Step& earlier) {
  return step.kind == Step::kMessage && earlier.kind == Step::kMessage && step.count == earlier.count &&
         step.root == earlier.receiver && step.receiver == earlier.root &&
         step.in.at(step.root) == earlier.out.at(step.root);
}

ncclResult_t issue_message(const Step& step, int rank, const int* in, int* out, ncclComm_t comm,
                           tuttiStream_t stream) {
  ncclGroupStart();  // ncclGroupEnd returns the errors of the calls
  if (rank == step.root) ncclSend(in, step.count, ncclInt, step.receiver, comm, stream);
  if (rank == step.receiver) ncclRecv(out, step.count, ncclInt, step.root, comm, stream);
  return ncclGroupEnd();
}

}  // namespace

Program::Program(std::uint64_t seed, int ranks, std::size_t steps)
    : ranks_(ranks), random_(seed), initial_(ranks, std::vector<int>(kElements)) {
  for (std::vector<int>& memory : initial_) {
    auto value = static_cast<std::uint32_t>(random_());
    for (int& element : memory) element = static_cast<int>(value = value * 1'664'525 + 1'013'904'223);
  }
  final_ = initial_;
  while (steps_.size() < steps) {
    const Step step = draw_step();
    const auto is_echoed = [&](const Step& earlier) { return echoes(step, earlier); };
    if (std::ranges::none_of(steps_, is_echoed)) apply(steps_.emplace_back(step));
  }
}

/// A random buffer offset. Half of the offsets are at or near a buffer of one of the last four steps.
std::size_t Program::draw_offset(int rank, std::size_t elements) {
  std::size_t offset = random_() % kElements / 4 * 4;
  if (!steps_.empty() && random_() % 2 == 0) {
    const Step& recent = steps_[steps_.size() - 1 - random_() % std::min<std::size_t>(steps_.size(), 4)];
    offset =
        (random_() % 2 == 0 ? recent.in : recent.out).at(rank) + (random_() % 4 == 0 ? random_() % 9 : 0);
  }
  return std::min(offset, kElements - elements);
}

Step Program::draw_step() {
  Step step{.kind = static_cast<Step::Kind>(std::min<std::uint64_t>(random_() % 16, Step::kMessage)),
            .count = random_() % (random_() % 8 == 0 ? 20'000 / ranks_ : 60),
            .root = static_cast<int>(random_() % ranks_),
            .receiver = static_cast<int>(random_() % ranks_)};
  if (step.kind == Step::kMessage && random_() % 8 == 0) step.count *= ranks_;
  if (random_() % 2 == 0) step.count -= step.count % 16;  // as zero copy needs it
  const std::size_t input = step.count * (splits_input(step.kind) ? ranks_ : 1);
  const std::size_t output = step.count * (splits_output(step.kind) ? ranks_ : 1);
  for (int rank = 0; rank < ranks_; ++rank) {
    std::size_t& in = step.in.at(rank);
    std::size_t& out = step.out.at(rank);
    in = out = draw_offset(rank, input);
    if (input == output && random_() % 3 == 0) continue;
    do {
      out = draw_offset(rank, output);
    } while (step.kind != Step::kMessage && in < out + output && out < in + input);
  }
  return step;
}

void Program::apply(const Step& step) {
  const bool only_root_has_input = step.kind == Step::kBroadcast || step.kind == Step::kMessage;
  const std::size_t in_pitch = splits_input(step.kind) ? step.count : 0;
  const std::size_t out_pitch = splits_output(step.kind) ? step.count : 0;
  std::vector<std::vector<std::uint32_t>> outputs(ranks_);
  for (int to = 0; to < ranks_; ++to) {
    if ((step.kind == Step::kReduce && to != step.root) ||
        (step.kind == Step::kMessage && to != step.receiver))
      continue;
    outputs[to].resize(step.count + out_pitch * (ranks_ - 1));
    for (int from = 0; from < ranks_; ++from) {
      if (only_root_has_input && from != step.root) continue;
      const int* in = final_[from].data() + step.in.at(from) + to * in_pitch;
      std::uint32_t* out = outputs[to].data() + from * out_pitch;
      for (std::size_t i = 0; i < step.count; ++i) out[i] += static_cast<std::uint32_t>(in[i]);
    }
  }
  for (int rank = 0; rank < ranks_; ++rank)
    std::ranges::copy(outputs[rank], final_[rank].data() + step.out.at(rank));
}

ncclResult_t Program::issue(const Step& step, int rank, int* memory, ncclComm_t comm, tuttiStream_t stream) {
  const int* in = memory + step.in.at(rank);
  int* out = memory + step.out.at(rank);
  switch (step.kind) {
    case Step::kAllReduce:
      return ncclAllReduce(in, out, step.count, ncclInt, ncclSum, comm, stream);
    case Step::kBroadcast:
      return ncclBroadcast(in, out, step.count, ncclInt, step.root, comm, stream);
    case Step::kReduce:
      return ncclReduce(in, out, step.count, ncclInt, ncclSum, step.root, comm, stream);
    case Step::kAllGather:
      return ncclAllGather(in, out, step.count, ncclInt, comm, stream);
    case Step::kReduceScatter:
      return ncclReduceScatter(in, out, step.count, ncclInt, ncclSum, comm, stream);
    case Step::kAllToAll:
      return ncclAllToAll(in, out, step.count, ncclInt, comm, stream);
    case Step::kMessage:
      return issue_message(step, rank, in, out, comm, stream);
    case Step::kAllToAllv:
      break;
  }
  std::array<std::size_t, Step::kMaxRanks> counts{};
  std::array<std::size_t, Step::kMaxRanks> offsets{};
  counts.fill(step.count);
  for (std::size_t peer = 0; peer < offsets.size(); ++peer) offsets.at(peer) = peer * step.count;
  return ncclAllToAllv(in, counts.data(), offsets.data(), out, counts.data(), offsets.data(), ncclInt, comm,
                       stream);
}

}  // namespace tutti::test
