// Links that are refused, or that lose what is written to them.

#include "comm/links.hpp"

#include "bootstrap/rendezvous.hpp"
#include "comm/resources.hpp"
#include "support/team.hpp"

namespace tutti::test {
namespace {

using ::testing::HasSubstr;

class Links : public DeviceTest {
 protected:
  static constexpr int kRanks = 3;

  /// The transport, and why there was a fallback, on which all ranks must agree.
  static std::pair<std::string, std::string> connect_with(PeerConnector connector) {
    const bootstrap::Invitation invitation = bootstrap::open_rendezvous({});
    const std::vector members(kRanks, Member{.device = backend::describe_device()});
    std::array<std::shared_ptr<Resources>, kRanks> ranks;
    in_parallel(kRanks, [&](int rank) {
      bootstrap::Session session(invitation, rank, kRanks);
      ranks.at(rank) = connect_ranks(session, members, {}, connector);
    });
    for (const auto& rank : ranks) {
      EXPECT_EQ(rank->transport, ranks[0]->transport);
      EXPECT_EQ(rank->fallback, ranks[0]->fallback);
      std::vector<std::byte> window(rank->machine.geometry.window_bytes());
      harness::copy(window.data(), rank->windows->addresses.at(rank->endpoint.rank), window.size(), nullptr);
      EXPECT_EQ(std::ranges::count(window, std::byte{}), window.size()) << "kernels expect zeros";
    }
    return {ranks[0]->transport, ranks[0]->fallback};
  }

  /// Rank 2 sees the window of rank 1 at `address(windows)`.
  template <class Address>
  static auto misdirect(const transport::Request& request, Address address) {
    auto outcome = transport::connect_peer(request);
    std::vector<std::byte*>& windows = std::get<0>(outcome)->addresses;
    if (request.session.rank() == 2) windows[1] = address(windows);
    return outcome;
  }
};

TEST_F(Links, ThatWorkAreKept) {
  EXPECT_THAT(connect_with(transport::connect_peer), ::testing::Pair("peer memory", ""));
}

TEST_F(Links, ThatLoseWritesAreDroppedByAllRanks) {
  const auto lossy = [](const transport::Request& request) {
    return misdirect(request, [&](const auto& windows) { return windows[2] + request.window_bytes / 2; });
  };
  EXPECT_THAT(connect_with(lossy),
              ::testing::Pair("shared memory", HasSubstr("rank 1: what rank 2 wrote has not arrived")));
}

TEST_F(Links, ThatLeadToAnotherRankAreDropped) {
  const auto crossed = [](const transport::Request& request) {
    return misdirect(request, [](const auto& windows) { return windows[0]; });
  };
  EXPECT_THAT(connect_with(crossed), ::testing::Pair("shared memory", HasSubstr("what rank 2 wrote")));
}

// Rank 1 alone takes rank 0 for another process. On a CPU its export fails, and on a GPU its import.
TEST_F(Links, ThatOneRankIsRefusedAreDroppedByAllRanks) {
  const auto refused = [](const transport::Request& request) {
    transport::Request deluded = request;
    if (request.session.rank() == 1) ++deluded.processes[0];
    return transport::connect_peer(deluded);
  };
  EXPECT_THAT(connect_with(refused), ::testing::Pair("shared memory", ::testing::StartsWith("rank 1: ")));
}

}  // namespace
}  // namespace tutti::test
