// A group gives the results of call order, and completes however its peers have grouped their calls.

#include <array>

#include "support/faults.hpp"

namespace tutti::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

class CallOrder : public DeviceTest {
 protected:
  static constexpr std::size_t kCount = 60'000;  ///< more than the FIFOs hold

  /// Buffers x, y and z start as 1, 10 and 100 times the rank + 1.
  struct Rank {
    explicit Rank(int rank) : x(kCount, 1 + rank), y(kCount, 10 * (1 + rank)), z(kCount, 100 * (1 + rank)) {}
    [[nodiscard]] const Array<int>& buffer(char name) const { return *std::array{&x, &y, &z}.at(name - 'x'); }

    Array<int> x;
    Array<int> y;
    Array<int> z;
  };

  /// In a program, "sx" sends x to the next rank, "rx" receives it from the one before, and "ax" sums it in
  /// place. With a capital letter the call is on a second communicator. Braces make a group. Returns each
  /// rank's x, y and z.
  static std::vector<std::array<int, 3>> run(const std::vector<std::string>& programs) {
    const auto size = static_cast<int>(programs.size());
    const std::array worlds{TestComm(size), TestComm(size)};
    std::vector<Rank> ranks;
    for (int rank = 0; rank < size; ++rank) ranks.emplace_back(rank);
    worlds[0].each([&](int rank) {
      const std::string& program = programs[rank];
      for (auto letter = program.begin(); letter != program.end(); ++letter) {
        if (std::isalpha(*letter) == 0) {
          EXPECT_OK(punctuate(*letter));
          continue;
        }
        ncclComm_t comm = worlds.at(std::isupper(*letter) != 0 ? 1 : 0).comm(rank);
        const int call = std::tolower(*letter);
        const Array<int>& data = ranks[rank].buffer(*++letter);
        tuttiStream_t stream = worlds[0].stream(rank);
        const int peer = (rank + (call == 's' ? 1 : size - 1)) % size;
        if (call == 'a') {
          EXPECT_OK(sum(data, comm, stream));
        } else {
          EXPECT_OK(call == 's' ? ncclSend(data.data(), kCount, ncclInt, peer, comm, stream)
                                : ncclRecv(data.data(), kCount, ncclInt, peer, comm, stream));
        }
      }
    });
    std::vector<std::array<int, 3>> results;
    for (int rank = 0; rank < size; ++rank) {
      for (const TestComm& world : worlds) EXPECT_OK(world.outcome(rank));
      results.push_back({value_of(ranks[rank].x), value_of(ranks[rank].y), value_of(ranks[rank].z)});
    }
    return results;
  }

  static auto holds(int x, int y, int z) { return ElementsAre(x, y, z); }

 private:
  static ncclResult_t punctuate(char mark) {
    if (mark == ' ') return ncclSuccess;
    return mark == '{' ? ncclGroupStart() : ncclGroupEnd();
  }

  /// The value that all elements have, or -1 if they differ.
  static int value_of(const Array<int>& array) {
    const std::vector<int> values = array.read();
    return std::ranges::count(values, values[0]) == std::ssize(values) ? values[0] : -1;
  }

  ScopedSetting blocks_{"NCCL_MAX_CTAS", "2"};
  ScopedSetting slots_{"NCCL_BUFFSIZE", "16384"};
};

TEST_F(CallOrder, ASendBeforeASumInPlaceDeliversTheInput) {
  for (const char* peer : {"{ry ax}", "{ax ry}", "ry ax", "ax ry"})
    EXPECT_THAT(run({"{sx ax}", peer}), ElementsAre(holds(3, 10, 100), holds(3, 1, 200))) << peer;
}

TEST_F(CallOrder, ASendAfterASumInPlaceDeliversTheSum) {
  for (const char* peer : {"{ry ax}", "{ax ry}", "ax ry"})
    EXPECT_THAT(run({"{ax sx}", peer}), ElementsAre(holds(3, 10, 100), holds(3, 3, 200))) << peer;
}

TEST_F(CallOrder, ASumAfterAReceiveTakesWhatHasCome) {
  for (const char* peer : {"{sy ax}", "{ax sy}", "sy ax"})
    EXPECT_THAT(run({"{rx ax}", peer}), ElementsAre(holds(22, 10, 100), holds(22, 20, 200))) << peer;
}

TEST_F(CallOrder, AReceiveAfterASumReplacesIt) {
  EXPECT_THAT(run({"{ax rx}", "{sy ax}"}), ElementsAre(holds(20, 10, 100), holds(3, 20, 200)));
}

TEST_F(CallOrder, AMessageMayMoveBetweenAnyTwoCollectives) {
  for (const char* peer : {"rz ax ay", "ax rz ay", "ax ay rz", "{ax ay} rz"})
    EXPECT_THAT(run({"{sz ax ay}", peer}), ElementsAre(holds(3, 30, 100), holds(3, 30, 100))) << peer;
}

TEST_F(CallOrder, ARingShiftsInPlaceAndForwards) {
  EXPECT_THAT(run({"{sx rx}", "{sx rx}", "{sx rx}"}),
              ElementsAre(holds(3, 10, 100), holds(1, 20, 200), holds(2, 30, 300)));
  EXPECT_THAT(run({"{sx ry}", "{rx sx}", "{rz sz}"}),
              ElementsAre(holds(1, 1, 100), holds(1, 20, 200), holds(3, 30, 1)));
}

TEST_F(CallOrder, ASwapInPlaceMayBeginWithTheReceive) {
  EXPECT_THAT(run({"{ay rx sx ax}", "{ay sx rx ax}"}), ElementsAre(holds(3, 30, 100), holds(3, 30, 200)));
  EXPECT_THAT(run({"{rx sx ay}", "{rx sx ay}"}), ElementsAre(holds(2, 30, 100), holds(1, 30, 200)));
}

TEST_F(CallOrder, OfTwoReceivesIntoOneBufferTheLaterStays) {
  EXPECT_THAT(run({"{rx rx} sx", "{sy sz rx}"}), ElementsAre(holds(200, 10, 100), holds(200, 20, 200)));
}

TEST_F(CallOrder, HoldsBetweenCommunicatorsOnOneStream) {
  for (const char* peer : {"{Ry ax}", "Ry ax", "ax Ry"})
    EXPECT_THAT(run({"{Sx ax}", peer}), ElementsAre(holds(3, 10, 100), holds(3, 1, 200))) << peer;
  EXPECT_THAT(run({"{Rx ax Sx}", "Sy ax Rz"}), ElementsAre(holds(22, 10, 100), holds(22, 20, 22)));
}

TEST_F(CallOrder, AnAllToAllvInPlaceMayFollowASend) {
  const TestComm world(2);
  const std::array parts{Array(std::vector{0, 1}), Array(std::vector{10, 11})};
  const auto extra = ascending_arrays(2, kCount, 7);
  world.each([&](int rank) {
    const std::array<std::size_t, 2> counts{1, 1};
    const std::array<std::size_t, 2> offsets{0, 1};
    int* data = parts.at(rank).data();
    EXPECT_OK(ncclGroupStart());
    EXPECT_OK(rank == 0 ? ncclSend(extra[0].data(), kCount, ncclInt, 1, world.comm(0), world.stream(0))
                        : ncclRecv(extra[1].data(), kCount, ncclInt, 0, world.comm(1), world.stream(1)));
    EXPECT_OK(ncclAllToAllv(data, counts.data(), offsets.data(), data, counts.data(), offsets.data(), ncclInt,
                            world.comm(rank), world.stream(rank)));
    EXPECT_OK(ncclGroupEnd());
  });
  EXPECT_THAT(parts[0].read(), ElementsAre(0, 10));
  EXPECT_THAT(parts[1].read(), ElementsAre(1, 11));
  EXPECT_THAT(extra[1].read(), Each(7));
}

TEST_F(CallOrder, HoldsForPutsAndWaits) {
  SKIP_ACROSS_HOSTS();
  const TestComm world(2);
  const auto data = ascending_arrays(2, kCount, 1);
  const auto windows = ascending_arrays(2, kCount, -9);
  world.each([&](int rank) {
    ncclWindow_t window = nullptr;
    ASSERT_OK(
        ncclCommWindowRegister(world.comm(rank), windows[rank].data(), kCount * sizeof(int), &window, 0));
    ncclWaitSignalDesc_t wanted{1, 1 - rank, 0, 0};
    EXPECT_OK(ncclGroupStart());
    EXPECT_OK(sum(data[rank], world.comm(rank), world.stream(rank)));
    EXPECT_OK(ncclPutSignal(data[rank].data(), kCount, ncclInt, 1 - rank, window, 0, 0, 0, 0,
                            world.comm(rank), world.stream(rank)));
    EXPECT_OK(ncclWaitSignal(1, &wanted, world.comm(rank), world.stream(rank)));
    EXPECT_OK(sum(windows[rank], world.comm(rank), world.stream(rank)));
    EXPECT_OK(ncclGroupEnd());
  });
  for (const Array<int>& window : windows) EXPECT_THAT(window.read(), Each(6));
}

TEST_F(CallOrder, AMessageMovesWhileItsGroupWaitsForASignal) {
  const TestComm world(2);
  const auto data = ascending_arrays(2, kCount, 1);
  const auto windows = ascending_arrays(2, kCount, 10);
  world.each([&](int rank) {
    ncclComm_t comm = world.comm(rank);
    ncclWindow_t window = nullptr;
    ASSERT_OK(ncclCommWindowRegister(comm, windows[rank].data(), kCount * sizeof(int), &window, 0));
    ncclWaitSignalDesc_t wanted{1, 1, 0, 0};
    if (rank == 0) {
      EXPECT_OK(ncclGroupStart());
      EXPECT_OK(ncclSend(data[0].data(), kCount, ncclInt, 1, comm, world.stream(0)));
      EXPECT_OK(ncclWaitSignal(1, &wanted, comm, world.stream(0)));
      EXPECT_OK(sum(windows[0], comm, world.stream(0)));
      EXPECT_OK(ncclGroupEnd());
    } else {
      EXPECT_OK(ncclRecv(data[1].data(), kCount, ncclInt, 0, comm, world.stream(1)));
      EXPECT_OK(ncclSignal(0, 0, 0, 0, comm, world.stream(1)));
      EXPECT_OK(sum(windows[1], comm, world.stream(1)));
    }
  });
  EXPECT_THAT(data[1].read(), Each(1));
  EXPECT_THAT(windows[0].read(), Each(21));
}

TEST_F(CallOrder, OneLargeGroupServesAPeerThatMakesTwo) {
  constexpr int kMessages = 1'100;
  const TestComm world(2);
  const auto sent = ascending_arrays(2, kMessages, 1);
  const auto received = ascending_arrays(2, kMessages, -9);
  world.each([&](int rank) {
    EXPECT_OK(ncclGroupStart());
    for (int i = 0; i < kMessages; ++i)
      EXPECT_OK(ncclSend(sent[rank].data() + i, 1, ncclInt, 1 - rank, world.comm(rank), world.stream(rank)));
    if (rank == 1) {
      EXPECT_OK(ncclGroupEnd());
      EXPECT_OK(ncclGroupStart());
    }
    for (int i = 0; i < kMessages; ++i)
      EXPECT_OK(
          ncclRecv(received[rank].data() + i, 1, ncclInt, 1 - rank, world.comm(rank), world.stream(rank)));
    EXPECT_OK(ncclGroupEnd());
  });
  for (const int rank : {0, 1}) {
    EXPECT_OK(world.outcome(rank));
    EXPECT_THAT(received[rank].read(), Each(2 - rank));
  }
}

}  // namespace
}  // namespace tutti::test
