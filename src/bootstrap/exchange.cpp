#include "bootstrap/exchange.hpp"

#include <algorithm>
#include <utility>

#include "support/process.hpp"

namespace tutti::bootstrap {
namespace {

/// From this many ranks, the sockets and the application's files may exceed the usual limit of 1024.
constexpr int kManyRanks = 256;

}  // namespace

void Exchange::add_rank(const Hello& hello, Connection& connection) {
  if (ranks_.empty()) {
    ranks_.resize(static_cast<std::size_t>(hello.ranks));
    if (hello.ranks >= kManyRanks) lift_descriptor_limit();
  }
  if (std::cmp_not_equal(hello.ranks, ranks_.size())) {
    fail(ncclInvalidUsage, "rank {} asks for a communicator of {} ranks, but another rank asked for {}",
         hello.rank, hello.ranks, ranks_.size());
  }
  RankState& state = ranks_.at(static_cast<std::size_t>(hello.rank));
  if (state.connection != nullptr)
    fail(ncclInvalidUsage, "two callers claim rank {} of one communicator", hello.rank);
  state = {.connection = &connection, .local = hello.process == process_identity()};
  ++num_joined_;
}

void Exchange::add_record(int rank, std::span<const std::byte> body) {
  RankState& state = ranks_.at(static_cast<std::size_t>(rank));
  const auto record = body.subspan(std::min(body.size(), sizeof(RankRange)));
  if (num_received_ == 0) records_.resize(ranks_.size() * record.size());
  if (body.size() < sizeof(RankRange) || state.received || records_.size() != ranks_.size() * record.size())
    fail_protocol_mismatch();
  std::memcpy(static_cast<void*>(&state.wanted), body.data(), sizeof(RankRange));
  if (std::size_t{state.wanted.first} + state.wanted.count > ranks_.size()) fail_protocol_mismatch();
  std::ranges::copy(record, records_.data() + static_cast<std::size_t>(rank) * record.size());
  state.received = true;
  ++num_received_;
}

void Exchange::answer_if_complete() {
  if (num_received_ < ranks_.size()) return;
  const std::size_t record_bytes = records_.size() / ranks_.size();
  // Answer this process's ranks last: once answered, they may exit the process and so end this thread.
  for (const bool local : {false, true}) {
    for (RankState& state : ranks_) {
      if (state.local != local) continue;
      state.connection->send(
          std::span(records_).subspan(state.wanted.first * record_bytes, state.wanted.count * record_bytes));
      state.received = false;
    }
  }
  num_received_ = 0;
}

MissingRanks Exchange::missing_ranks() const {
  MissingRanks missing;
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    if (is_full() ? ranks_[rank].received : ranks_[rank].connection != nullptr) continue;
    if (missing.count < missing.first.size())
      missing.first.at(missing.count) = static_cast<std::int32_t>(rank);
    ++missing.count;
  }
  return missing;
}

}  // namespace tutti::bootstrap
