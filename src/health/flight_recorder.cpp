#include "health/flight_recorder.hpp"

namespace tutti {
namespace {

struct FlightRecordQuery {
  char tag = '?';
};

}  // namespace

std::string LoggedCall::text() const {
  switch (type) {
    case Type::kCollective:
      if (number_or_peer == 0) return describe_signature(signature_or_count);
      return fmt::format("collective {}, {}", number_or_peer, describe_signature(signature_or_count));
    case Type::kSend:
      return fmt::format("a send of {} bytes to rank {}", signature_or_count, number_or_peer);
    case Type::kReceive:
      return fmt::format("a receive of {} bytes from rank {}", signature_or_count, number_or_peer);
    case Type::kSignal:
      return fmt::format("a signal with {} bytes to rank {}", signature_or_count, number_or_peer);
    case Type::kWait:
      break;
  }
  return fmt::format("a wait for {} signals from rank {}", signature_or_count, number_or_peer);
}

void FlightRecorder::record(const Message& message) {
  const bool sends = message.role == Transfer::Role::kSend;
  record(sends ? LoggedCall::Type::kSend : LoggedCall::Type::kReceive, message.peer, message.bytes);
}

void FlightRecorder::record(const OneSided& call) {
  if (call.signal.wait_count != 0)
    return record(LoggedCall::Type::kWait, call.signal.peer, call.signal.wait_count);
  record(LoggedCall::Type::kSignal, call.signal.peer, call.bytes);
}

FlightRecord FlightRecorder::read() const {
  while (true) {
    const std::uint64_t end = count_;
    FlightRecord record{.awaited = awaited_};
    for (std::uint64_t i = end - std::min<std::uint64_t>(end, FlightRecord::kCapacity); i < end; ++i) {
      const Slot& slot = slots_.at(i % slots_.size());
      const std::uint64_t number_and_type = slot.number_and_type;
      const auto type = static_cast<LoggedCall::Type>(number_and_type % 256);
      const bool unknown = type == LoggedCall::Type::kCollective && !numbered_;
      record.latest.at(record.count++) = {type, unknown ? 0 : number_and_type >> 8, slot.signature_or_count};
    }
    if (count_ - end < FlightRecord::kCapacity) return record;  // no slot that we read has been overwritten
  }
}

std::vector<std::byte> FlightRecorder::answer() const {
  const FlightRecord record = read();
  const auto bytes = bootstrap::bytes_of(record);
  return {bytes.begin(), bytes.end()};
}

bool is_flight_record_query(std::span<const std::byte> request) {
  return std::ranges::equal(request, bootstrap::bytes_of(FlightRecordQuery{}));
}

std::optional<FlightRecord> query_flight_record(const bootstrap::BootstrapHandle& listener,
                                                std::chrono::milliseconds time) {
  try {
    return bootstrap::Session::rpc(listener, {time}).call<FlightRecord>(FlightRecordQuery{});
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace tutti
