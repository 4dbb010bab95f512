#include "health/diagnosis.hpp"

#include <fmt/ranges.h>

#include <chrono>
#include <set>
#include <vector>

#include "plan/signature.hpp"
#include "support/atomics.hpp"
#include "support/text.hpp"

namespace tutti {
namespace {

constexpr std::chrono::milliseconds kFlightRecordTimeout{200};

Error call_mismatch(std::uint64_t call, int rank, std::uint64_t ours, int peer, std::uint64_t theirs) {
  return {ncclInvalidUsage,
          fmt::format("collective number {} is {} on rank {} but {} on rank {}; all ranks must make the same "
                      "calls in the same order",
                      call, describe_signature(ours), rank, describe_signature(theirs), peer)};
}

}  // namespace

std::string Wait::text() const {
  if (!calls) return fmt::format("for rank {}, in the middle of a collective", peer);
  return fmt::format("for rank {}, after {} collectives{}", peer, *calls,
                     signature != 0 ? ", in " + describe_signature(signature) : "");
}

std::string describe_straggler(const PeerTable& peer_table, int peer) {
  const auto deadline = std::chrono::steady_clock::now() + kFlightRecordTimeout / 2;
  std::set asked{peer};
  for (int late = peer;;) {
    const std::string prefix = late != peer ? fmt::format("rank {} is held up by rank {}; ", peer, late) : "";
    const std::optional<FlightRecord> record =
        query_flight_record(peer_table.info(late).listener, kFlightRecordTimeout);
    if (!record)
      return fmt::format("{}rank {} does not answer: it has been stopped, or is gone", prefix, late);

    const int next = record->awaited;
    const bool waits = next >= 0 && next < peer_table.size();
    if (waits && next != peer_table.rank() && asked.insert(next).second &&
        std::chrono::steady_clock::now() < deadline) {
      late = next;
      continue;
    }
    const std::string suffix = waits ? fmt::format(", and it waits for rank {}", next) : "";
    if (record->calls().empty()) return fmt::format("{}rank {} has made no call{}", prefix, late, suffix);
    return fmt::format("{}the last call of rank {} was {}{}", prefix, late, record->calls().back().text(),
                       suffix);
  }
}

std::optional<Error> diagnose(KernelStatus& status, const PeerTable& peer_table, const Settings& settings) {
  // Pairs with the release in Waiter::report().
  const auto fault = static_cast<Fault>(load_acquire(status.fault));
  if (fault == Fault::kNone) return std::nullopt;
  const auto peer = static_cast<int>(status.fault_peer);
  if (fault == Fault::kCallMismatch)
    return call_mismatch(status.calls + 1, peer_table.rank(), status.own_value, peer, status.peer_value);
  if (fault == Fault::kSizeMismatch) {
    return Error(
        ncclInvalidUsage,
        fmt::format(
            "a receive of {} bytes on rank {} met a send of {} bytes from rank {}, after {} collectives",
            status.own_value, peer_table.rank(), status.peer_value, peer, status.calls));
  }
  return Error(ncclTimeout, fmt::format("waited more than {} s (TUTTI_TIMEOUT) {}; {}",
                                        settings.timeout.value_or(std::chrono::seconds(0)).count(),
                                        Wait{peer, status.calls, status.own_value}.text(),
                                        describe_straggler(peer_table, peer)));
}

CallHistory read_call_history(KernelStatus& status) {
  CallHistory copy{};
  for (std::size_t i = 0; i < copy.size(); ++i) {
    CallRecordLines& entry = status.call_history.at(i);
    const LlLine call{load_acquire(entry.call.low), load_acquire(entry.call.high)};
    const LlLine signature{load_acquire(entry.signature.low), load_acquire(entry.signature.high)};
    const auto flag = static_cast<std::uint32_t>(call.payload());
    if (call.has_flag(flag) && signature.has_flag(flag)) copy.at(i) = {call.payload(), signature.payload()};
  }
  return copy;
}

std::optional<Error> compare_call_histories(const CallHistory& ours, int rank, const CallHistory& theirs,
                                            int peer) {
  std::optional<std::size_t> first;
  for (std::size_t i = 0; i < ours.size(); ++i) {
    const auto& [call, signature] = ours.at(i);
    const bool differs = call != 0 && call == theirs.at(i).call && signature != theirs.at(i).signature;
    if (differs && (!first || call < ours.at(*first).call)) first = i;
  }
  if (!first) return std::nullopt;
  return call_mismatch(ours.at(*first).call, rank, ours.at(*first).signature, peer,
                       theirs.at(*first).signature);
}

std::string dump_recent_calls(const PeerTable& peer_table, const FlightRecorder& own) {
  const auto deadline = std::chrono::steady_clock::now() + 8 * kFlightRecordTimeout;
  std::vector<std::string> ranks;
  for (int rank = 0; rank < peer_table.size(); ++rank) {
    std::optional<FlightRecord> record;
    if (rank == peer_table.rank()) {
      record = own.read();
    } else if (std::chrono::steady_clock::now() < deadline) {
      record = query_flight_record(peer_table.info(rank).listener, kFlightRecordTimeout);
    }
    std::vector<std::string> calls;
    for (const LoggedCall& call : record ? record->calls() : std::span<const LoggedCall>{}) {
      calls.push_back(json_string(call.text()));
    }
    ranks.push_back(record ? fmt::format("[{}]", fmt::join(calls, ", ")) : "null");
  }
  return fmt::format("[{}]", fmt::join(ranks, ", "));
}

}  // namespace tutti
