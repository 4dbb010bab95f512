// The threads and descriptors that listeners use, and how they treat connections that are not their ranks'.

#include "bootstrap/gossip.hpp"
#include "bootstrap/rendezvous.hpp"
#include "bootstrap/session.hpp"
#include "support/faults.hpp"
#include "support/namespaces.hpp"

namespace tutti::test {
namespace {

using bootstrap::Connection;
using bootstrap::Hello;
using bootstrap::Socket;
using ::testing::HasSubstr;

Socket connect_to(const bootstrap::BootstrapHandle& handle) {
  std::optional<Socket> socket = Socket::connect(handle.address);
  if (!socket) fail(ncclRemoteError, "nobody listens");
  return std::move(*socket);
}

void expect_exchange(const bootstrap::BootstrapHandle& handle) {
  in_parallel(3, [&](int rank) {
    bootstrap::Session session(handle, rank, 3, {std::chrono::seconds(20)});
    EXPECT_THAT(session.all_gather(rank), ::testing::ElementsAre(0, 1, 2));
  });
}

/// The error text with which the listener answers `hello` before it closes the connection.
std::string answer_to(const bootstrap::BootstrapHandle& handle, std::span<const std::byte> hello) {
  Connection connection(connect_to(handle));
  connection.send(hello);
  std::string answer;
  EXPECT_TRUE(eventually([&] {
    if (const auto frame = connection.receive(bootstrap::kMaxRecordBytes)) answer = frame->as_error().what();
    return connection.closed();
  }));
  return answer;
}

TEST(Listeners, KeepFewUnauthenticatedClientsAndStillServeRanks) {
  const bootstrap::Listener listener({}, {});
  std::vector<Socket> silent;
  std::vector<Socket> incomplete;
  for (int i = 0; i < 200; ++i) {
    silent.push_back(connect_to(listener.handle()));
    ASSERT_TRUE(incomplete.emplace_back(connect_to(listener.handle())).send(std::array{std::byte{}}));
  }
  expect_exchange(listener.handle());
  const auto is_kept = [](const Socket& socket) { return !socket.readable_within({}); };
  EXPECT_TRUE(eventually([&] { return std::ranges::count_if(incomplete, is_kept) <= 32; }));
}

TEST(Listeners, HangUpOnAFrameThatIsTooLongWithoutWaitingForIt) {
  const bootstrap::BootstrapHandle handle = bootstrap::open_rendezvous({});
  const Socket socket = connect_to(handle);
  ASSERT_TRUE(
      socket.send(bootstrap::bytes_of(std::array<std::uint32_t, 2>{0, bootstrap::kMaxRecordBytes + 1})));
  EXPECT_TRUE(socket.readable_within(std::chrono::seconds(20)));
  expect_exchange(handle);
}

TEST(Listeners, TellNothingToHellosThatAreNotForThem) {
  const bootstrap::BootstrapHandle handle = bootstrap::open_rendezvous({});
  const Hello valid{.secret = handle.secret, .exchange_id = handle.exchange_id, .ranks = 1};
  std::vector hellos(8, valid);
  hellos[0].secret = {};
  hellos[1] = {.version = bootstrap::kProtocolVersion + 1};
  ++hellos[2].exchange_id;
  hellos[3].rank = -1;
  hellos[4].ranks = kMaxRanks + 1;
  hellos[5].purpose = Hello::Purpose::kGossip;
  hellos[6].purpose = Hello::Purpose::kRpc;
  hellos[7].purpose = Hello::Purpose::kTree;
  for (const Hello& hello : hellos) EXPECT_EQ(answer_to(handle, bootstrap::bytes_of(hello)), "");
  EXPECT_EQ(answer_to(handle, bootstrap::bytes_of(valid).first(20)), "");
  expect_exchange(handle);
}

TEST(Listeners, NameBothVersionsToAllRanks) {
  for (const std::uint32_t version : {bootstrap::kProtocolVersion - 1, bootstrap::kProtocolVersion + 1}) {
    const bootstrap::Listener listener({}, {});
    const bootstrap::BootstrapHandle& handle = listener.handle();
    const Hello hello{
        .secret = handle.secret, .exchange_id = handle.exchange_id, .ranks = 2, .version = version};
    const std::string phrase =
        fmt::format("one rank speaks protocol {} and another {}", version, bootstrap::kProtocolVersion);
    EXPECT_THAT(answer_to(handle, bootstrap::bytes_of(hello)), HasSubstr(phrase));
    EXPECT_THAT([&] { bootstrap::Session(handle, 1, 2).barrier(); },
                ::testing::ThrowsMessage<Error>(HasSubstr(phrase)));
  }
}

TEST(Listeners, UnusedIdsShareOneThreadAndStayValid) {
  std::thread([] {}).join();  // ThreadSanitizer starts a thread of its own with the first
  const auto threads = count_entries("/proc/self/task");
  const auto descriptors = count_entries("/proc/self/fd");
  std::vector<bootstrap::BootstrapHandle> bootstrap_handles;
  while (bootstrap_handles.size() < 3000) {
    bootstrap_handles.push_back(bootstrap::handle_from_id(new_id()));
    ASSERT_LE(count_entries("/proc/self/task"), threads + 1) << bootstrap_handles.size() << " ids";
    ASSERT_LE(count_entries("/proc/self/fd"), descriptors + 4) << bootstrap_handles.size() << " ids";
  }
  in_parallel(3, [&](int third) { expect_exchange(bootstrap_handles.at(third * 1499)); });

  for (std::size_t i = 0; i < bootstrap_handles.size(); ++i) {
    if (i % 1499 != 0) bootstrap::Session(bootstrap_handles[i], 0, 1).barrier();
  }
  EXPECT_TRUE(eventually([&] {
    return count_entries("/proc/self/task") <= threads && count_entries("/proc/self/fd") <= descriptors;
  }));
}

TEST(Listeners, AnIdServesOneExchangeAndOpensNoOther) {
  const std::array bootstrap_handles{bootstrap::open_rendezvous({}), bootstrap::open_rendezvous({}),
                                     bootstrap::open_rendezvous({})};
  const auto& [used, failed, unused] = bootstrap_handles;
  const auto join = [](const bootstrap::BootstrapHandle& handle, int rank, int ranks) {
    return [=] { bootstrap::Session(handle, rank, ranks, {std::chrono::seconds(20)}).barrier(); };
  };
  bootstrap::Session holder(used, 0, 1);
  holder.barrier();
  EXPECT_THAT(join(used, 0, 1), ::testing::ThrowsMessage<Error>(HasSubstr("used already")));
  EXPECT_THAT(holder.all_gather(7), ::testing::ElementsAre(7));

  bootstrap::Session(failed, 0, 2).report_failure(Error(ncclSystemError, "no memory"));
  EXPECT_THAT(join(failed, 1, 2), ::testing::ThrowsMessage<Error>(HasSubstr("rank 0 failed: no memory")));

  const Hello mixed{.secret = used.secret, .exchange_id = unused.exchange_id, .ranks = 1};
  EXPECT_EQ(answer_to(unused, bootstrap::bytes_of(mixed)), "");
  expect_exchange(unused);
}

TEST(Listeners, AForkedChildListensForItsOwnIds) {
  if (kSanitized) GTEST_SKIP() << "needs a build without sanitizers, which forbid threads after a fork";
  const bootstrap::BootstrapHandle inherited = bootstrap::open_rendezvous({});
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    expect_exchange(bootstrap::open_rendezvous({}));
    _exit(::testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  expect_exchange(inherited);
}

TEST(Listeners, AnIdListensInTheNetworkNamespaceOfItsCaller) {
  const bootstrap::BootstrapHandle outside = bootstrap::open_rendezvous({});
  const bool ran = in_namespaces(CLONE_NEWNET, [] {
    ASSERT_TRUE(switch_loopback(true));
    expect_exchange(bootstrap::open_rendezvous({}));
  });
  expect_exchange(outside);
  if (!ran && !HasFailure()) GTEST_SKIP() << "needs the right to make a network namespace";
}

TEST(Listeners, GossipAboutANonexistentRankIsRefused) {
  using bootstrap::GossipMessage;
  const GossipMessage message{GossipMessage::Kind::kRankLost, 3, std::string(5000, 'x')};
  EXPECT_EQ(message.bytes().size(), GossipMessage::kMaxBytes);
  EXPECT_EQ(GossipMessage::read(message.bytes(), 4).value_or(GossipMessage{}).rank, 3);
  EXPECT_FALSE(GossipMessage::read(message.bytes(), 3));
}

}  // namespace
}  // namespace tutti::test
