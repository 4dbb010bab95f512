// Watchdogs and gossip, without kernels: the tests write to the KernelStatus as a kernel would.

#include "health/watchdog.hpp"

#include <deque>

#include "support/atomics.hpp"
#include "support/faults.hpp"
#include "support/namespaces.hpp"

namespace tutti::test {
namespace {

using ::testing::HasSubstr;

class WatchdogCluster {
 public:
  explicit WatchdogCluster(int ranks, const SocketSettings& network = {}) : settings_{.network = network} {
    std::vector<PeerInfo> infos;
    for (int rank = 0; rank < ranks; ++rank) {
      infos.push_back({.listener = ranks_.emplace_back(rank, ranks, network).listener->handle()});
    }
    for (int rank = 0; rank < ranks; ++rank) {
      Rank& own = ranks_[rank];
      own.peer_table = PeerTable(infos, rank, {}, {}, own.listener.get());
      own.watchdog = std::make_unique<Watchdog>(own.peer_table, *own.listener, *own.gossip,
                                                own.flight_recorder, own.status, settings_, "");
    }
  }

  Watchdog& watchdog(int rank) { return *ranks_.at(rank).watchdog; }

  void begin(int rank, std::uint64_t call, int root) {
    CallRecordLines& entry = ranks_.at(rank).status.call_history.at(call % CallHistory{}.size());
    const auto lines =
        CallRecordLines::of({call, signature_of({.kind = Kind::kBroadcast, .count = 8, .root = root})});
    for (const auto line : {&CallRecordLines::call, &CallRecordLines::signature}) {
      std::atomic_ref((entry.*line).low) = (lines.*line).low;
      std::atomic_ref((entry.*line).high) = (lines.*line).high;
    }
  }

  void stall(int rank, int peer) { std::atomic_ref(ranks_.at(rank).status.awaited_rank_plus_1) = peer + 1; }

  void time_out(int rank, int peer) {
    ranks_.at(rank).status.fault_peer = peer;
    std::atomic_ref(ranks_.at(rank).status.fault) = static_cast<int>(Fault::kTimeout);
  }

  void destroy(int rank) {
    ranks_.at(rank).watchdog.reset();
    ranks_.at(rank).gossip.reset();
    ranks_.at(rank).listener.reset();
  }

  /// Unlike Watchdog::failure(), this leaves the diagnosis to the watchdog.
  bool stops(int rank) {
    return eventually([&] { return load_acquire(ranks_.at(rank).status.abort) != 0; });
  }

  ::testing::AssertionResult fails(int rank, ncclResult_t code, const std::string& phrase) {
    std::optional<Error> error;
    eventually([&] { return (error = watchdog(rank).failure()).has_value(); });
    if (!error) return ::testing::AssertionFailure() << "rank " << rank << " has not failed";
    const bool stopped = load_acquire(ranks_.at(rank).status.abort) != 0;
    return ::testing::AssertionResult(stopped && error->code() == code &&
                                      ::testing::Matches(HasSubstr(phrase))(error->what()))
           << "code " << error->code() << ": " << error->what();
  }

 private:
  struct Rank {
    Rank(int rank, int ranks, const SocketSettings& network)
        : listener(std::make_unique<bootstrap::Listener>(
              bootstrap::Listener::Options{.host_timeout = network.host_timeout},
              [this](auto) { return flight_recorder.answer(); })),
          gossip(std::make_unique<bootstrap::Gossip>(*listener, rank, ranks)) {}

    KernelStatus status{};
    FlightRecorder flight_recorder;
    PeerTable peer_table;
    std::unique_ptr<bootstrap::Listener> listener;
    std::unique_ptr<bootstrap::Gossip> gossip;
    std::unique_ptr<Watchdog> watchdog;
  };

  Settings settings_;
  std::deque<Rank> ranks_;
};

TEST(Watchdogs, AFailureFromAnyThreadReachesAllRanks) {
  WatchdogCluster cluster(64);
  cluster.watchdog(37).fail_with({ncclSystemError, "the cable is out"});
  cluster.watchdog(37).fail_with({ncclInternalError, "an echo"});
  for (int rank = 0; rank < 64; ++rank) {
    EXPECT_TRUE(rank == 37 ? cluster.fails(rank, ncclSystemError, "the cable is out")
                           : cluster.fails(rank, ncclRemoteError, "rank 37 failed: the cable is out"));
  }
}

TEST(Watchdogs, CommunicatorsThatShareAConnectionFailAndLeaveAlone) {
  WatchdogCluster healthy(2);
  WatchdogCluster failing(2);
  WatchdogCluster leaving(2);
  leaving.destroy(1);
  failing.watchdog(0).fail_with({ncclSystemError, "the cable is out"});
  EXPECT_TRUE(failing.fails(1, ncclRemoteError, "rank 0 failed: the cable is out"));
  eventually([&] { return leaving.stall(0, 1), leaving.watchdog(0).failure().has_value(); });
  EXPECT_TRUE(leaving.fails(0, ncclRemoteError, "rank 1 has destroyed its communicator"));
  EXPECT_FALSE(healthy.watchdog(0).failure() || healthy.watchdog(1).failure());
  healthy.watchdog(1).abort();
  EXPECT_TRUE(healthy.fails(0, ncclRemoteError, "rank 1 has aborted"));
}

TEST(Watchdogs, ADiagnosisLeavesTheSharedThreadFree) {
  WatchdogCluster cluster(2);
  cluster.time_out(0, 1);
  ASSERT_TRUE(cluster.stops(0));
  EXPECT_TRUE(
      cluster.fails(0, ncclTimeout, "rank 1 has made no call"));  // that thread has passed on the query
}

TEST(Watchdogs, NeighboursFindTheEarliestMismatchInTheirCallHistories) {
  WatchdogCluster cluster(5);
  for (int rank = 0; rank < 5; ++rank) {
    for (std::uint64_t call = 1; call <= 60U + 2 * rank; ++call)
      cluster.begin(rank, call, static_cast<int>(call % 5));
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(400));
  for (int rank = 0; rank < 5; ++rank) EXPECT_FALSE(cluster.watchdog(rank).failure()) << "ranks may be ahead";

  for (const std::uint64_t call : {127, 128}) {
    for (const int rank : {2, 3}) cluster.begin(rank, call, rank);
  }
  for (int rank = 0; rank < 5; ++rank) {
    for (const char* phrase : {"collective number 127 is", "root 2) on rank 2", "root 3) on rank 3"})
      EXPECT_TRUE(cluster.fails(rank, ncclInvalidUsage, phrase));
  }
}

TEST(Watchdogs, CallHistoriesFromBeforeASuspensionAreNotCompared) {
  WatchdogCluster cluster(2);
  cluster.begin(0, 1, 0);
  cluster.begin(1, 1, 0);
  cluster.watchdog(0).reset_call_numbers();
  cluster.begin(0, 1, 1);
  std::this_thread::sleep_for(std::chrono::milliseconds(400));
  EXPECT_FALSE(cluster.watchdog(0).failure() || cluster.watchdog(1).failure());
  cluster.watchdog(1).reset_call_numbers();
  cluster.begin(1, 1, 0);
  EXPECT_TRUE(cluster.fails(0, ncclInvalidUsage, "collective number 1 is"));
}

TEST(Watchdogs, ARankWhoseNeighboursHaveLeftHearsFromTheOneThatItWaitsFor) {
  WatchdogCluster cluster(4);
  cluster.destroy(1);
  cluster.destroy(3);
  cluster.watchdog(2).fail_with({ncclSystemError, "the cable is out"});
  eventually([&] { return cluster.stall(0, 2), cluster.watchdog(0).failure().has_value(); });
  EXPECT_TRUE(cluster.fails(0, ncclRemoteError, "rank 2 failed: the cable is out"));
}

TEST(Watchdogs, ARankThatAsksLearnsOfEveryDeparture) {
  WatchdogCluster cluster(7);
  cluster.destroy(2);
  cluster.watchdog(3).leave("has finalized its communicator");
  cluster.watchdog(4).revoke();
  Watchdog& asking = cluster.watchdog(0);
  EXPECT_TRUE(eventually([&] {
    return std::ranges::count_if(std::array{5, 4, 3, 2}, std::bind_front(&Watchdog::has_left, &asking)) == 3;
  }));
  EXPECT_FALSE(asking.has_left(5) || asking.failure());
  cluster.watchdog(5).abort();
  EXPECT_TRUE(eventually([&] { return asking.has_left(5); }));
}

TEST(Watchdogs, AHostThatIsCutOffIsNoticedInTheTimeSet) {
  const bool ran = in_namespaces(CLONE_NEWNET, [] {
    ASSERT_TRUE(switch_loopback(true));
    WatchdogCluster cluster(3, {.host_timeout = std::chrono::seconds(2)});
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    ASSERT_TRUE(switch_loopback(false));
    const Stopwatch watch;
    for (int rank = 0; rank < 3; ++rank) EXPECT_TRUE(cluster.fails(rank, ncclRemoteError, "is cut off"));
    EXPECT_LT(watch.seconds(), 2 + 3);
    ::testing::Test::RecordProperty("seconds", std::to_string(watch.seconds()));
  });
  if (!ran) GTEST_SKIP() << "needs the right to make a network namespace";
}

}  // namespace
}  // namespace tutti::test
