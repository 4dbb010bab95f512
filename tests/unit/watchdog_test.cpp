// The watch among ranks, without kernels: the tests write to the Status in their place.

#include "health/watchdog.hpp"

#include <deque>

#include "bootstrap/rendezvous.hpp"
#include "support/faults.hpp"
#include "support/namespaces.hpp"

namespace tutti::test {
namespace {

using ::testing::HasSubstr;

class Watchers {
 public:
  explicit Watchers(int ranks, const Network& network = {}) : settings_{.network = network} {
    std::vector<Member> members;
    for (int rank = 0; rank < ranks; ++rank) {
      members.push_back({.venue = ranks_.emplace_back(rank, ranks, network).venue->invitation()});
    }
    for (int rank = 0; rank < ranks; ++rank) {
      Rank& own = ranks_[rank];
      own.company = Company(members, rank, {}, {}, own.venue.get());
      own.vigil =
          std::make_unique<Vigil>(own.company, *own.grapevine, own.logbook, own.status, settings_, "");
    }
  }

  Vigil& vigil(int rank) { return *ranks_.at(rank).vigil; }

  void begin(int rank, std::uint64_t call, int root) {
    JournalEntry& entry = ranks_.at(rank).status.journal.at(call % Journal{}.size());
    std::atomic_ref(entry.call) = 0;
    std::atomic_ref(entry.signature) = signature_of({.kind = Kind::kBroadcast, .count = 8, .root = root});
    std::atomic_ref(entry.call) = call;
  }

  void stall(int rank, int peer) { std::atomic_ref(ranks_.at(rank).status.awaited) = peer + 1; }

  void destroy(int rank) {
    ranks_.at(rank).vigil.reset();
    ranks_.at(rank).venue.reset();
    ranks_.at(rank).grapevine.reset();
  }

  ::testing::AssertionResult fails(int rank, ncclResult_t code, const std::string& phrase) {
    std::optional<Error> error;
    eventually([&] { return (error = vigil(rank).failure()).has_value(); });
    if (!error) return ::testing::AssertionFailure() << "rank " << rank << " has not failed";
    const bool stopped = read_status(ranks_.at(rank).status.abort) != 0;
    return ::testing::AssertionResult(stopped && error->code() == code &&
                                      ::testing::Matches(HasSubstr(phrase))(error->what()))
           << "code " << error->code() << ": " << error->what();
  }

 private:
  struct Rank {
    Rank(int rank, int ranks, const Network& network)
        : grapevine(std::make_unique<bootstrap::Grapevine>(rank, ranks, network.host_timeout)),
          venue(std::make_unique<bootstrap::Venue>(
              bootstrap::Venue::Door{bootstrap::listening_addresses(network).front(), network.host_timeout},
              [this](auto) { return logbook.answer(); },
              [this](bootstrap::Connection link, int peer) { grapevine->adopt(std::move(link), peer); })) {}

    Status status{};
    Logbook logbook;
    Company company;
    std::unique_ptr<bootstrap::Grapevine> grapevine;
    std::unique_ptr<bootstrap::Venue> venue;
    std::unique_ptr<Vigil> vigil;
  };

  Settings settings_;
  std::deque<Rank> ranks_;
};

TEST(Vigils, AFailureFromAnyThreadReachesAllRanksOverAFewLinksEach) {
  const auto before = count_entries("/proc/self/fd");
  Watchers watchers(64);
  watchers.vigil(37).fail_with({ncclSystemError, "the cable is out"});
  watchers.vigil(37).fail_with({ncclInternalError, "an echo"});
  for (int rank = 0; rank < 64; ++rank) {
    EXPECT_TRUE(rank == 37 ? watchers.fails(rank, ncclSystemError, "the cable is out")
                           : watchers.fails(rank, ncclRemoteError, "rank 37 failed: the cable is out"));
  }
  EXPECT_LE(count_entries("/proc/self/fd") - before, 64 * 8);
}

TEST(Vigils, NeighboursFindTheEarliestMismatchInTheirJournals) {
  Watchers watchers(5);
  for (int rank = 0; rank < 5; ++rank) {
    for (std::uint64_t call = 1; call <= 60U + 2 * rank; ++call)
      watchers.begin(rank, call, static_cast<int>(call % 5));
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(400));
  for (int rank = 0; rank < 5; ++rank) EXPECT_FALSE(watchers.vigil(rank).failure()) << "ranks may be ahead";

  for (const std::uint64_t call : {127, 128}) {
    for (const int rank : {2, 3}) watchers.begin(rank, call, rank);
  }
  for (int rank = 0; rank < 5; ++rank) {
    for (const char* phrase : {"collective number 127 is", "root 2) on rank 2", "root 3) on rank 3"})
      EXPECT_TRUE(watchers.fails(rank, ncclInvalidUsage, phrase));
  }
}

TEST(Vigils, JournalsFromBeforeASuspensionAreNotCompared) {
  Watchers watchers(2);
  watchers.begin(0, 1, 0);
  watchers.begin(1, 1, 0);
  watchers.vigil(0).start_afresh();
  watchers.begin(0, 1, 1);
  std::this_thread::sleep_for(std::chrono::milliseconds(400));
  EXPECT_FALSE(watchers.vigil(0).failure() || watchers.vigil(1).failure());
  watchers.vigil(1).start_afresh();
  watchers.begin(1, 1, 0);
  EXPECT_TRUE(watchers.fails(0, ncclInvalidUsage, "collective number 1 is"));
}

TEST(Vigils, ARankWhoseNeighboursHaveLeftHearsFromTheOneThatItWaitsFor) {
  Watchers watchers(4);
  watchers.destroy(1);
  watchers.destroy(3);
  watchers.vigil(2).fail_with({ncclSystemError, "the cable is out"});
  eventually([&] { return watchers.stall(0, 2), watchers.vigil(0).failure().has_value(); });
  EXPECT_TRUE(watchers.fails(0, ncclRemoteError, "rank 2 failed: the cable is out"));
}

TEST(Vigils, AHostThatIsCutOffIsNoticedInTheTimeSet) {
  const bool ran = in_namespaces(CLONE_NEWNET, [] {
    ASSERT_TRUE(switch_loopback(true));
    Watchers watchers(3, {.host_timeout = std::chrono::seconds(2)});
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    ASSERT_TRUE(switch_loopback(false));
    const Stopwatch watch;
    for (int rank = 0; rank < 3; ++rank) EXPECT_TRUE(watchers.fails(rank, ncclRemoteError, "is cut off"));
    EXPECT_LT(watch.seconds(), 2 + 3);
    ::testing::Test::RecordProperty("seconds", std::to_string(watch.seconds()));
  });
  if (!ran) GTEST_SKIP() << "needs the right to make a network namespace";
}

}  // namespace
}  // namespace tutti::test
