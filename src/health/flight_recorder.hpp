// Records a rank's latest calls and the peer that it waits for. Other ranks query them through its listener.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bootstrap/session.hpp"
#include "plan/operation.hpp"
#include "plan/signature.hpp"

namespace tutti {

/// A call as the host saw it. Graph replays are not recorded.
struct LoggedCall {
  enum class Type : std::uint8_t { kCollective, kSend, kReceive, kSignal, kWait };

  Type type = Type::kCollective;
  std::uint64_t number_or_peer =
      0;  ///< a collective's number from 1 (0 if unknown); for other types, the peer
  std::uint64_t signature_or_count = 0;  ///< a signature, bytes or a count of signals

  /// For example "collective 640, AllReduce(count 8, float, sum)".
  [[nodiscard]] std::string text() const;
};

/// Plain data: ranks exchange it.
struct FlightRecord {
  static constexpr std::size_t kCapacity = 16;

  std::int32_t awaited = -1;  ///< the peer that this rank's kernel is stalled on; -1 if none
  std::uint32_t count = 0;
  std::array<LoggedCall, kCapacity> latest{};

  /// The oldest first.
  [[nodiscard]] std::span<const LoggedCall> calls() const {
    return std::span(latest).first(std::min<std::size_t>(count, kCapacity));
  }
};

/// One thread at a time may record. Any thread may read, and readers never block the recording thread.
class FlightRecorder {
 public:
  void record(const Collective& call) { record(signature_of(call)); }
  void record(std::uint64_t signature) { record(LoggedCall::Type::kCollective, ++collectives_, signature); }
  void record(const Message& message);
  void record(const OneSided& call);
  /// Numbers the collectives from 1 again, as kernels do after a suspension.
  void reset_call_numbers() { collectives_ = 0; }

  /// Kernels count graph replays and the recorder cannot, so after a capture read() omits the call numbers.
  void record_capture() { numbered_.store(false, std::memory_order_relaxed); }

  void set_awaited(int rank) { awaited_ = rank; }

  [[nodiscard]] FlightRecord read() const;
  /// The serialized reply to query_flight_record().
  [[nodiscard]] std::vector<std::byte> answer() const;

 private:
  struct Slot {
    std::atomic<std::uint64_t> number_and_type;
    std::atomic<std::uint64_t> signature_or_count;
  };

  void record(LoggedCall::Type type, std::uint64_t number_or_peer, std::uint64_t signature_or_count) {
    const std::uint64_t count = count_.load(std::memory_order_relaxed);
    Slot& slot = slots_[count % slots_.size()];
    slot.number_and_type.store(number_or_peer << 8 | static_cast<std::uint8_t>(type),
                               std::memory_order_release);
    slot.signature_or_count.store(signature_or_count, std::memory_order_release);
    count_.store(count + 1, std::memory_order_release);
  }

  std::array<Slot, 2 * FlightRecord::kCapacity> slots_{};
  std::atomic<std::uint64_t> count_{0};
  std::uint64_t collectives_ = 0;
  std::atomic<bool> numbered_{true};
  std::atomic<int> awaited_{-1};
};

/// Whether an RPC comes from query_flight_record().
bool is_flight_record_query(std::span<const std::byte> request);

/// Nothing if the rank does not answer within `time`.
std::optional<FlightRecord> query_flight_record(const bootstrap::BootstrapHandle& listener,
                                                std::chrono::milliseconds time);

}  // namespace tutti
