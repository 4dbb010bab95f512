// A random sequence of calls on buffers that often overlap, and the memory that it must leave. Each rank
// makes its part of the calls in this order, so the program completes without any group.
#pragma once

#include <rccl/rccl.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

namespace tutti::test {

/// One call of a program. The type is int and the operator is sum.
struct Step {
  static constexpr int kMaxRanks = 8;
  enum Kind : std::uint8_t {
    kAllReduce,
    kBroadcast,
    kReduce,
    kAllGather,
    kReduceScatter,
    kAllToAll,
    kAllToAllv,
    kMessage
  };

  Kind kind = kAllReduce;
  std::size_t count = 0;
  int root = 0;                             ///< or the sender
  int receiver = 0;                         ///< may be the sender
  std::array<std::size_t, kMaxRanks> in{};  ///< offsets, by rank
  std::array<std::size_t, kMaxRanks> out{};
};

class Program {
 public:
  static constexpr std::size_t kElements = 1 << 16;  ///< of each rank's memory

  Program(std::uint64_t seed, int ranks, std::size_t steps);

  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }
  [[nodiscard]] const std::vector<int>& initial_memory(int rank) const { return initial_.at(rank); }
  [[nodiscard]] const std::vector<int>& final_memory(int rank) const { return final_.at(rank); }

  /// Makes the rank's part of the step.
  static ncclResult_t issue(const Step& step, int rank, int* memory, ncclComm_t comm, tuttiStream_t stream);

 private:
  Step draw_step();
  std::size_t draw_offset(int rank, std::size_t elements);
  void apply(const Step& step);

  int ranks_;
  std::mt19937_64 random_;
  std::vector<Step> steps_;
  std::vector<std::vector<int>> initial_;
  std::vector<std::vector<int>> final_;
};

}  // namespace tutti::test
