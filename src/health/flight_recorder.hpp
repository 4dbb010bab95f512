// A rank's latest calls, and whom it waits for. Other ranks ask for these at its venue.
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

/// A call as it was made. The replays of a graph are not seen.
struct LoggedCall {
  enum class Sort : std::uint8_t { kCollective, kSend, kReceive, kSignal, kWait };

  Sort sort = Sort::kCollective;
  std::uint64_t number = 0;  ///< a collective's, from 1, or 0 if it is unknown; otherwise the peer
  std::uint64_t detail = 0;  ///< a signature, bytes or a count of signals

  /// For example "collective 640, AllReduce(count 8, float, sum)".
  [[nodiscard]] std::string text() const;
};

/// Plain data: ranks exchange it.
struct Testimony {
  static constexpr std::size_t kCapacity = 16;

  std::int32_t awaited = -1;  ///< the rank for which its kernel has been waiting long, if any
  std::uint32_t count = 0;
  std::array<LoggedCall, kCapacity> latest{};

  /// The oldest first.
  [[nodiscard]] std::span<const LoggedCall> calls() const {
    return std::span(latest).first(std::min<std::size_t>(count, kCapacity));
  }
};

/// One thread at a time may note calls, and never waits for those that read.
class Logbook {
 public:
  void note(const Collective& call) { note(signature_of(call)); }
  void note(std::uint64_t signature) { note(LoggedCall::Sort::kCollective, ++collectives_, signature); }
  void note(const Message& message);
  void note(const OneSided& call);
  /// Numbers the collectives from 1 again, as kernels do after a suspension.
  void start_afresh() { collectives_ = 0; }

  /// Kernels count replays, and this does not. So once there are graphs, it leaves its numbers out.
  void note_capture() { numbered_.store(false, std::memory_order_relaxed); }

  void set_awaited(int rank) { awaited_ = rank; }

  [[nodiscard]] Testimony read() const;
  /// To an inquiry.
  [[nodiscard]] std::vector<std::byte> answer() const;

 private:
  struct Slot {
    std::atomic<std::uint64_t> head;
    std::atomic<std::uint64_t> detail;
  };

  void note(LoggedCall::Sort sort, std::uint64_t number, std::uint64_t detail) {
    const std::uint64_t count = count_.load(std::memory_order_relaxed);
    Slot& slot = slots_[count % slots_.size()];
    slot.head.store(number << 8 | static_cast<std::uint8_t>(sort), std::memory_order_release);
    slot.detail.store(detail, std::memory_order_release);
    count_.store(count + 1, std::memory_order_release);
  }

  std::array<Slot, 2 * Testimony::kCapacity> slots_{};
  std::atomic<std::uint64_t> count_{0};
  std::uint64_t collectives_ = 0;
  std::atomic<bool> numbered_{true};
  std::atomic<int> awaited_{-1};
};

/// Whether an errand asks for the logbook.
bool is_inquiry(std::span<const std::byte> request);

/// Nothing if the rank does not answer within `time`.
std::optional<Testimony> inquire(const bootstrap::Invitation& venue, std::chrono::milliseconds time);

}  // namespace tutti
