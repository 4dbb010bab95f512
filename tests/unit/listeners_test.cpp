// What a listener does with connections that are not those of its ranks.

#include "bootstrap/grapevine.hpp"
#include "bootstrap/rendezvous.hpp"
#include "bootstrap/session.hpp"
#include "support/faults.hpp"

namespace tutti::test {
namespace {

using bootstrap::Connection;
using bootstrap::Hello;
using bootstrap::Socket;
using ::testing::HasSubstr;

Socket call_at(const bootstrap::Invitation& invitation) {
  std::optional<Socket> socket = Socket::connect(invitation.address);
  if (!socket) fail(ncclRemoteError, "nobody listens");
  return std::move(*socket);
}

void expect_meeting(const bootstrap::Invitation& invitation) {
  in_parallel(3, [&](int rank) {
    bootstrap::Session session(invitation, rank, 3, {std::chrono::seconds(20)});
    EXPECT_THAT(session.all_gather(rank), ::testing::ElementsAre(0, 1, 2));
  });
}

/// What the listener says before it hangs up.
std::string answer_to(const bootstrap::Invitation& invitation, std::span<const std::byte> hello) {
  Connection connection(call_at(invitation));
  connection.send(hello);
  std::string answer;
  EXPECT_TRUE(eventually([&] {
    if (const auto frame = connection.receive(bootstrap::kMaxRecordBytes)) answer = frame->as_error().what();
    return connection.closed();
  }));
  return answer;
}

TEST(Listeners, KeepFewStrangersAndServeTheRanksBesideThem) {
  const bootstrap::Venue venue({}, {});
  std::vector<Socket> silent;
  std::vector<Socket> mumbling;
  for (int i = 0; i < 200; ++i) {
    silent.push_back(call_at(venue.invitation()));
    ASSERT_TRUE(mumbling.emplace_back(call_at(venue.invitation())).send(std::array{std::byte{}}));
  }
  expect_meeting(venue.invitation());
  const auto is_kept = [](const Socket& socket) { return !socket.readable_within({}); };
  EXPECT_TRUE(eventually([&] { return std::ranges::count_if(mumbling, is_kept) <= 32; }));
}

TEST(Listeners, HangUpOnAFrameThatIsTooLongWithoutWaitingForIt) {
  const bootstrap::Invitation invitation = bootstrap::open_rendezvous({});
  const Socket socket = call_at(invitation);
  ASSERT_TRUE(
      socket.send(bootstrap::bytes_of(std::array<std::uint32_t, 2>{0, bootstrap::kMaxRecordBytes + 1})));
  EXPECT_TRUE(socket.readable_within(std::chrono::seconds(20)));
  expect_meeting(invitation);
}

TEST(Listeners, TellNothingToHellosThatAreNotForThem) {
  const bootstrap::Invitation invitation = bootstrap::open_rendezvous({});
  const Hello sound{.secret = invitation.secret, .meeting = invitation.meeting, .ranks = 1};
  std::vector hellos(8, sound);
  hellos[0].secret = {};
  hellos[1] = {.version = bootstrap::kProtocolVersion + 1};
  ++hellos[2].meeting;
  hellos[3].rank = -1;
  hellos[4].ranks = kMaxRanks + 1;
  hellos[5].purpose = Hello::Purpose::kWatch;
  hellos[6].purpose = Hello::Purpose::kErrand;
  hellos[7].purpose = Hello::Purpose::kBranch;
  for (const Hello& hello : hellos) EXPECT_EQ(answer_to(invitation, bootstrap::bytes_of(hello)), "");
  EXPECT_EQ(answer_to(invitation, bootstrap::bytes_of(sound).first(20)), "");
  expect_meeting(invitation);
}

TEST(Listeners, NameBothVersionsToAllRanks) {
  for (const std::uint32_t version : {2U, bootstrap::kProtocolVersion + 1}) {
    const bootstrap::Venue venue({}, {});
    const bootstrap::Invitation& invitation = venue.invitation();
    const Hello hello{
        .secret = invitation.secret, .meeting = invitation.meeting, .ranks = 2, .version = version};
    const std::string phrase =
        fmt::format("one rank speaks protocol {} and another {}", version, bootstrap::kProtocolVersion);
    const auto bytes =
        bootstrap::bytes_of(hello).first(version == 2 ? offsetof(Hello, version) : sizeof hello);
    EXPECT_THAT(answer_to(invitation, bytes), HasSubstr(phrase));
    EXPECT_THAT([&] { bootstrap::Session(invitation, 1, 2).barrier(); },
                ::testing::ThrowsMessage<Error>(HasSubstr(phrase)));
  }
}

TEST(Listeners, NewsOfARankThatThereIsNotIsRefused) {
  using bootstrap::News;
  const News news{News::Kind::kLoss, 3, std::string(5000, 'x')};
  EXPECT_EQ(news.bytes().size(), News::kMostBytes);
  EXPECT_EQ(News::read(news.bytes(), 4).value_or(News{}).rank, 3);
  EXPECT_FALSE(News::read(news.bytes(), 3));
}

}  // namespace
}  // namespace tutti::test
