// Links that are refused, or that lose what is written to them.

#include "connect/link_test.hpp"

#include "bootstrap/rendezvous.hpp"
#include "connect/resources.hpp"
#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using ::testing::HasSubstr;

class Links : public DeviceTest {
 protected:
  static constexpr int kRanks = 3;

  /// Connects the ranks, and returns the transport and the reason for any fallback, on which all ranks must
  /// agree. With `apart` each rank reports a different GPU, so the link test's kernels wait for each other.
  static std::pair<std::string, std::string> connect_with(PeerConnector connector, bool apart = false) {
    const bootstrap::BootstrapHandle handle = bootstrap::open_rendezvous({});
    std::vector infos(kRanks, PeerInfo{.device = backend::describe_device()});
    for (int rank = 0; rank < kRanks && apart; ++rank)
      infos[rank].device.bus_id = {static_cast<char>('a' + rank)};
    std::array<std::shared_ptr<Resources>, kRanks> ranks;
    in_parallel(kRanks, [&](int rank) {
      bootstrap::Session session(handle, rank, kRanks);
      ranks.at(rank) = connect_ranks(session, infos, {}, connector);
    });
    for (const auto& rank : ranks) {
      EXPECT_EQ(rank->transport, ranks[0]->transport);
      EXPECT_EQ(rank->peer_access.reason(), ranks[0]->peer_access.reason());
      if (TUTTI_BACKEND_NVIDIA) {
        EXPECT_EQ(rank->zero_copy.problem, "");
      }
      std::vector<std::byte> staging(rank->machine.base_layout.staging_bytes());
      harness::copy(staging.data(), rank->staging->addresses.at(rank->device_comm.rank), staging.size(),
                    nullptr);
      EXPECT_EQ(std::ranges::count(staging, std::byte{}), staging.size()) << "kernels expect zeros";
    }
    return {ranks[0]->transport, ranks[0]->peer_access.reason()};
  }

  /// The transport when `pairs` pairs fall back. On CPUs all pairs fall back together.
  static std::string fallback_for(int pairs) {
    return harness::kOnGpu ? fmt::format("peer memory, but shared memory for {} of 3 pairs", pairs)
                           : "shared memory";
  }
};

TEST_F(Links, ThatWorkAreKept) {
  EXPECT_THAT(connect_with(transport::connect_peer), ::testing::Pair("peer memory", ""));
}

TEST_F(Links, ThatWorkPassTheTestInWhichKernelsWait) {
  if (!harness::kOnGpu) GTEST_SKIP() << "needs a GPU";
  EXPECT_THAT(connect_with(transport::connect_peer, true), ::testing::Pair("peer memory", ""));
}

TEST_F(Links, ThatLoseWritesAreDropped) {
  const auto lossy = [](const transport::Request& request, backend::Memory own) {
    transport::Mappings staging = transport::connect_peer(request, std::move(own));
    if (request.session.rank() == 2) {
      staging.addresses[1] = staging.memory.emplace_back(backend::allocate_ordinary(kMiB)).get();
    }
    return staging;
  };
  EXPECT_THAT(connect_with(lossy),
              ::testing::Pair(fallback_for(1), HasSubstr("rank 1: what rank 2 wrote has not arrived")));
}

TEST_F(Links, ThatLeadToAnotherRankAreDropped) {
  const auto crossed = [](const transport::Request& request, backend::Memory own) {
    transport::Mappings staging = transport::connect_peer(request, std::move(own));
    if (request.session.rank() == 2) std::swap(staging.addresses[0], staging.addresses[1]);
    return staging;
  };
  EXPECT_THAT(connect_with(crossed), ::testing::Pair(fallback_for(2), HasSubstr("what rank 2 wrote")));
}

// Only rank 1 believes that rank 0 is another process. Its IPC export fails on a CPU, its import on a GPU.
TEST_F(Links, ThatOneRankIsRefusedAreDropped) {
  const auto refused = [](const transport::Request& request, backend::Memory own) {
    transport::Request altered = request;
    if (request.session.rank() == 1) ++altered.processes[0];
    return transport::connect_peer(altered, std::move(own));
  };
  EXPECT_THAT(connect_with(refused), ::testing::Pair(fallback_for(1), ::testing::StartsWith("rank 1: ")));
}

}  // namespace
}  // namespace tutti::test
