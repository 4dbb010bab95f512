#include "health/flight_recorder.hpp"

namespace tutti {
namespace {

struct Inquiry {
  char mark = '?';
};

}  // namespace

std::string LoggedCall::text() const {
  switch (sort) {
    case Sort::kCollective:
      if (number == 0) return describe_signature(detail);
      return fmt::format("collective {}, {}", number, describe_signature(detail));
    case Sort::kSend:
      return fmt::format("a send of {} bytes to rank {}", detail, number);
    case Sort::kReceive:
      return fmt::format("a receive of {} bytes from rank {}", detail, number);
    case Sort::kSignal:
      return fmt::format("a signal with {} bytes to rank {}", detail, number);
    case Sort::kWait:
      break;
  }
  return fmt::format("a wait for {} signals from rank {}", detail, number);
}

void Logbook::note(const Message& message) {
  const bool sends = message.role == Transfer::Role::kSend;
  note(sends ? LoggedCall::Sort::kSend : LoggedCall::Sort::kReceive, message.peer, message.bytes);
}

void Logbook::note(const OneSided& call) {
  if (call.signal.awaited != 0) return note(LoggedCall::Sort::kWait, call.signal.peer, call.signal.awaited);
  note(LoggedCall::Sort::kSignal, call.signal.peer, call.bytes);
}

Testimony Logbook::read() const {
  while (true) {
    const std::uint64_t end = count_;
    Testimony testimony{.awaited = awaited_};
    for (std::uint64_t i = end - std::min<std::uint64_t>(end, Testimony::kCapacity); i < end; ++i) {
      const Slot& slot = slots_.at(i % slots_.size());
      const std::uint64_t head = slot.head;
      const auto sort = static_cast<LoggedCall::Sort>(head % 256);
      const bool unknown = sort == LoggedCall::Sort::kCollective && !numbered_;
      testimony.latest.at(testimony.count++) = {sort, unknown ? 0 : head >> 8, slot.detail};
    }
    if (count_ - end < Testimony::kCapacity) return testimony;  // so none of them was overwritten meanwhile
  }
}

std::vector<std::byte> Logbook::answer() const {
  const Testimony testimony = read();
  const auto bytes = bootstrap::bytes_of(testimony);
  return {bytes.begin(), bytes.end()};
}

bool is_inquiry(std::span<const std::byte> request) {
  return std::ranges::equal(request, bootstrap::bytes_of(Inquiry{}));
}

std::optional<Testimony> inquire(const bootstrap::Invitation& venue, std::chrono::milliseconds time) {
  try {
    return bootstrap::Session::errand(venue, {time}).ask<Testimony>(Inquiry{});
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace tutti
