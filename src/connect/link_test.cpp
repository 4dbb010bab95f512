#include "connect/link_test.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

namespace tutti {
namespace {

/// Uses the start of each staging buffer, for one LinkTest::Slot per rank of the host.
class LinkTestRun {
 public:
  LinkTestRun(const LinkSetup& setup, std::span<const int> peers, const transport::Mappings& staging,
              const transport::Mappings* buffers)
      : setup_(setup),
        rank_(setup.session.rank()),
        // On a CPU, the null stream runs the test on this thread and so saves starting another.
        stream_(backend::blocks_caller(nullptr) ? nullptr : setup.stream) {
    for (const int peer : peers) {
      if (peer == rank_) continue;
      // Ranks that share a GPU have no link between them, and their kernels may run one after the other.
      const bool separate_devices = !setup.infos[peer].shares_device_with(setup.infos[rank_]);
      links_.push_back({.local = entry<LinkTest::Slot>(&staging, rank_, peer),
                        .remote = entry<LinkTest::Slot>(&staging, peer, rank_),
                        .own_buffer = entry<LinkTest::Buffer>(buffers, rank_, peer),
                        .peer_buffer = entry<LinkTest::Buffer>(buffers, peer, rank_),
                        .peer = peer,
                        .rounds = separate_devices ? kRounds : 1});
    }
  }

  /// Collective. Returns the result for each peer, except peers that gave up before the last round.
  [[nodiscard]] std::map<int, LinkVerdict> attempt(double seconds) const {
    setup_.session.barrier();  // all staging buffers are mapped and zeroed
    {
      const auto submission_lock = backend::lock_submission();
      launch({.sends_only = true});
    }
    finish();
    setup_.session.barrier();
    const auto ticks = static_cast<double>(setup_.infos[rank_].device.ticks_per_second);
    launch({.timeout = static_cast<std::uint64_t>(seconds * ticks)});
    finish();
    setup_.session.barrier();  // until now, a peer that gives up may still write its flag

    std::map<int, LinkVerdict> verdicts;
    const std::vector<LinkTest::Slot> slots = read_slots();
    for (const LinkTest::Link& link : links_) {
      const LinkTest::Slot& slot = slots[link.local - first_slot()];
      const auto verdict = static_cast<LinkVerdict>(slot.verdict);
      if (verdict != LinkVerdict::kGood || slot.flag == link.rounds) verdicts[link.peer] = verdict;
    }
    return verdicts;
  }

  /// Zeroes this rank's slots. No peer may still be writing to them.
  void clear() const {
    if (links_.empty()) return;
    const std::vector<LinkTest::Slot> zeros(slot_count());
    backend::upload(reinterpret_cast<std::byte*>(first_slot()), std::as_bytes(std::span(zeros)), stream_);
  }

 private:
  static constexpr std::uint32_t kRounds = 8;
  static constexpr std::uint32_t kThreads = 128;  // several waves, whose stores a release must cover

  /// The entry for `peer` in the memory of `owner`. Null if `memory` is null.
  template <class Entry>
  [[nodiscard]] Entry* entry(const transport::Mappings* memory, int owner, int peer) const {
    return memory != nullptr
               ? reinterpret_cast<Entry*>(memory->addresses[owner]) + setup_.placement.local_rank(peer)
               : nullptr;
  }
  [[nodiscard]] LinkTest::Slot* first_slot() const {
    return links_[0].local - setup_.placement.local_rank(links_[0].peer);
  }
  [[nodiscard]] std::size_t slot_count() const {
    return setup_.placement.ranks_on(setup_.placement.host_of(rank_)).size();
  }

  void launch(LinkTest test) const {
    test.rank = rank_;
    for (std::span rest(links_); !rest.empty(); rest = rest.subspan(test.count)) {
      test.count = std::min(static_cast<int>(rest.size()), LinkTest::kCapacity);
      std::ranges::copy(rest.first(test.count), test.links.begin());
      backend::launch({}, test,
                      {.grid = {static_cast<std::uint32_t>(test.count), kThreads}, .stream = stream_});
    }
  }

  [[nodiscard]] std::vector<LinkTest::Slot> read_slots() const {
    if (links_.empty()) return {};
    std::vector<LinkTest::Slot> slots(slot_count());
    const auto bytes = std::as_writable_bytes(std::span(slots));
    backend::copy_async(bytes.data(), reinterpret_cast<std::byte*>(first_slot()), bytes.size(), stream_);
    finish();
    return slots;
  }

  void finish() const {
    backend::Event done;
    done.record(stream_);
    done.synchronize();
  }

  const LinkSetup& setup_;
  int rank_;
  backend::Stream stream_;
  std::vector<LinkTest::Link> links_;
};

std::string describe(LinkVerdict verdict, int peer) {
  constexpr std::array kFaults{"", "has not arrived", "is not seen by a kernel that waits for it",
                               "arrives later than the flag that follows it"};
  return fmt::format("what rank {} wrote {}; run `tutti doctor`", peer,
                     kFaults.at(static_cast<std::size_t>(verdict)));
}

}  // namespace

transport::Problems test_links(const LinkSetup& setup, std::span<const int> peers,
                               const transport::Mappings& staging, const transport::Mappings* buffers) {
  // A wait also times out if the peer's kernel starts late, so timeouts are retried with a longer limit.
  constexpr std::array kSeconds{0.05, 0.15, 0.45, 1.35};
  if (setup.placement.max_local_ranks() == 1) return {};
  const LinkTestRun run(setup, peers, staging, buffers);
  transport::Problems problems;
  std::set<int> passed;
  for (const double seconds : kSeconds) {
    bool retry = false;
    for (const auto& [peer, verdict] : run.attempt(seconds)) {
      if (verdict == LinkVerdict::kGood) {
        passed.insert(peer);
      } else if (verdict != LinkVerdict::kTimeout) {
        problems.try_emplace(peer, describe(verdict, peer));
      } else if (setup.timeout_is_failure && !passed.contains(peer)) {
        retry = true;
        if (seconds == kSeconds.back()) problems.try_emplace(peer, describe(verdict, peer));
      }
    }
    const std::vector<char> retries = setup.session.all_gather<char>(retry ? 1 : 0);
    run.clear();
    if (std::ranges::count(retries, 1) == 0) break;
  }
  return problems;
}

}  // namespace tutti
