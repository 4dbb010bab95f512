#include "bootstrap/exchange.hpp"

#include <algorithm>
#include <utility>

#include "support/process.hpp"

namespace tutti::bootstrap {
namespace {

/// From so many, their connections might not fit beside the application's under the usual limit of 1024.
constexpr int kManyRanks = 256;

}  // namespace

void Exchange::seat(const Hello& hello, Connection& connection) {
  if (seats_.empty()) {
    seats_.resize(static_cast<std::size_t>(hello.ranks));
    if (hello.ranks >= kManyRanks) lift_descriptor_limit();
  }
  if (std::cmp_not_equal(hello.ranks, seats_.size())) {
    fail(ncclInvalidUsage, "rank {} asks for a communicator of {} ranks, but another rank asked for {}",
         hello.rank, hello.ranks, seats_.size());
  }
  Seat& seat = seats_.at(static_cast<std::size_t>(hello.rank));
  if (seat.connection != nullptr)
    fail(ncclInvalidUsage, "two callers claim rank {} of one communicator", hello.rank);
  seat = {.connection = &connection, .local = hello.process == process_identity()};
  ++seated_;
}

void Exchange::take(int rank, std::span<const std::byte> body) {
  Seat& seat = seats_.at(static_cast<std::size_t>(rank));
  const auto record = body.subspan(std::min(body.size(), sizeof(Slice)));
  if (spoken_ == 0) records_.resize(seats_.size() * record.size());
  if (body.size() < sizeof(Slice) || seat.spoken || records_.size() != seats_.size() * record.size())
    fail_out_of_step();
  std::memcpy(static_cast<void*>(&seat.wanted), body.data(), sizeof(Slice));
  if (std::size_t{seat.wanted.first} + seat.wanted.count > seats_.size()) fail_out_of_step();
  std::ranges::copy(record, records_.data() + static_cast<std::size_t>(rank) * record.size());
  seat.spoken = true;
  ++spoken_;
}

void Exchange::answer_if_complete() {
  if (spoken_ < seats_.size()) return;
  const std::size_t each = records_.size() / seats_.size();
  // This process's ranks come last: once answered, they may exit and take this thread with them.
  for (const bool local : {false, true}) {
    for (Seat& seat : seats_) {
      if (seat.local != local) continue;
      seat.connection->send(std::span(records_).subspan(seat.wanted.first * each, seat.wanted.count * each));
      seat.spoken = false;
    }
  }
  spoken_ = 0;
}

MissingRanks Exchange::missing_ranks() const {
  MissingRanks absent;
  for (std::size_t rank = 0; rank < seats_.size(); ++rank) {
    if (is_full() ? seats_[rank].spoken : seats_[rank].connection != nullptr) continue;
    if (absent.count < absent.first.size()) absent.first.at(absent.count) = static_cast<std::int32_t>(rank);
    ++absent.count;
  }
  return absent;
}

}  // namespace tutti::bootstrap
