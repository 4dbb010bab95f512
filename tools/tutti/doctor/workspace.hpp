// A rank's buffers for calls whose results are checked. Each buffer is followed by a guard.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "doctor/ranks.hpp"
#include "doctor/reference.hpp"
#include "harness/guard.hpp"

namespace tutti::doctor {

/// What an output must hold.
struct Expectation {
  harness::Case call;
  Elements elements;
  double tolerance = 0;  ///< relative, and absolute below 1
};

/// A bump allocator that verify() resets. The same sequence of requests gives the same offsets on all ranks.
class Workspace {
 public:
  static constexpr std::size_t kBytes = std::size_t{4} << 20;

  /// `memory` has kBytes on the rank's device. All ranks pass the same `seed`.
  Workspace(const Rank& rank, std::byte* memory, std::uint64_t seed)
      : rank_(&rank), memory_(memory), seed_(seed) {}

  [[nodiscard]] const Rank& rank() const { return *rank_; }
  [[nodiscard]] std::byte* memory() const { return memory_; }
  const harness::Numbers& numbers(ncclDataType_t type);

  /// A new seed for each call, so that stale and misplaced data are detected.
  std::uint64_t next_seed();

  std::byte* add_input(ncclDataType_t type, const Elements& elements);
  /// The output starts with a wrong value in every element.
  std::byte* add_output(Expectation expectation);

  /// Waits for the stream, checks the outputs and the guards, and releases all buffers. Wrong results are
  /// only recorded, since a rank that threw here would leave its peers waiting.
  void verify();
  /// Releases all buffers unchecked.
  void clear();

  /// Throws std::runtime_error with the first thing that verify() has found wrong.
  void throw_if_wrong() const;

 private:
  struct Output {
    const std::byte* data;
    Expectation expectation;
  };

  std::byte* add_buffer(std::span<const std::byte> contents);
  std::size_t count_wrong(const Output& output);

  const Rank* rank_;
  std::byte* memory_;
  std::uint64_t seed_;
  std::size_t used_ = 0;
  std::map<ncclDataType_t, harness::Numbers> numbers_;
  std::vector<Output> outputs_;
  std::vector<harness::Guard> guards_;
  std::string fault_;
};

/// One Workspace for each rank of a RankGroup.
class Workspaces {
 public:
  Workspaces(RankGroup& group, const std::vector<harness::Buffer>& memory, std::uint64_t seed);

  [[nodiscard]] std::size_t size() const { return all_.size(); }
  [[nodiscard]] const Rank& first_rank() const { return group_->first(); }

  /// As RankGroup::each.
  void each(const std::function<void(Workspace&)>& body);
  void throw_if_wrong() const;

 private:
  RankGroup* group_;
  std::vector<Workspace> all_;
};

}  // namespace tutti::doctor
