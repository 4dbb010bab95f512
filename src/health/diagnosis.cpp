#include "health/diagnosis.hpp"

#include <fmt/ranges.h>

#include <chrono>
#include <set>
#include <vector>

#include "plan/signature.hpp"
#include "support/text.hpp"

namespace tutti {
namespace {

constexpr std::chrono::milliseconds kInquiryTime{200};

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

std::string trace_delay(const Company& company, int peer) {
  const auto deadline = std::chrono::steady_clock::now() + kInquiryTime / 2;
  std::set asked{peer};
  for (int late = peer;;) {
    const std::string way = late != peer ? fmt::format("rank {} is held up by rank {}; ", peer, late) : "";
    const std::optional<Testimony> testimony = inquire(company.member(late).venue, kInquiryTime);
    if (!testimony)
      return fmt::format("{}rank {} does not answer: it has been stopped, or is gone", way, late);

    const int next = testimony->awaited;
    const bool waits = next >= 0 && next < company.size();
    if (waits && next != company.rank() && asked.insert(next).second &&
        std::chrono::steady_clock::now() < deadline) {
      late = next;
      continue;
    }
    const std::string more = waits ? fmt::format(", and it waits for rank {}", next) : "";
    if (testimony->calls().empty()) return fmt::format("{}rank {} has made no call{}", way, late, more);
    return fmt::format("{}the last call of rank {} was {}{}", way, late, testimony->calls().back().text(),
                       more);
  }
}

std::optional<Error> diagnose(Status& status, const Company& company, const Settings& settings) {
  const auto fault =
      static_cast<Fault>(read_status(status.fault));  // pairs with the release in Watch::report()
  if (fault == Fault::kNone) return std::nullopt;
  const auto peer = static_cast<int>(status.peer);
  if (fault == Fault::kCallMismatch)
    return call_mismatch(status.calls + 1, company.rank(), status.ours, peer, status.theirs);
  if (fault == Fault::kSizeMismatch) {
    return Error(
        ncclInvalidUsage,
        fmt::format(
            "a receive of {} bytes on rank {} met a send of {} bytes from rank {}, after {} collectives",
            status.ours, company.rank(), status.theirs, peer, status.calls));
  }
  return Error(ncclTimeout,
               fmt::format("waited more than {} s (TUTTI_TIMEOUT) {}; {}",
                           settings.timeout.value_or(std::chrono::seconds(0)).count(),
                           Wait{peer, status.calls, status.ours}.text(), trace_delay(company, peer)));
}

Journal read_journal(Status& status) {
  Journal copy{};
  for (std::size_t i = 0; i < copy.size(); ++i) {
    JournalEntry& entry = status.journal.at(i);
    const JournalEntry found{read_status(entry.call), read_status(entry.signature)};
    if (found.call != 0 && read_status(entry.call) == found.call) copy.at(i) = found;
  }
  return copy;
}

std::optional<Error> compare_journals(const Journal& ours, int rank, const Journal& theirs, int peer) {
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

std::string dump_recent_calls(const Company& company, const Logbook& own) {
  const auto deadline = std::chrono::steady_clock::now() + 8 * kInquiryTime;
  std::vector<std::string> ranks;
  for (int rank = 0; rank < company.size(); ++rank) {
    std::optional<Testimony> testimony;
    if (rank == company.rank()) {
      testimony = own.read();
    } else if (std::chrono::steady_clock::now() < deadline) {
      testimony = inquire(company.member(rank).venue, kInquiryTime);
    }
    std::vector<std::string> calls;
    for (const LoggedCall& call : testimony ? testimony->calls() : std::span<const LoggedCall>{}) {
      calls.push_back(json_string(call.text()));
    }
    ranks.push_back(testimony ? fmt::format("[{}]", fmt::join(calls, ", ")) : "null");
  }
  return fmt::format("[{}]", fmt::join(ranks, ", "));
}

}  // namespace tutti
