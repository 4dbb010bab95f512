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

TEST(Listeners, AForkedChildStartsThreadsOfItsOwn) {
  if (kSanitized) GTEST_SKIP() << "needs a build without sanitizers, which forbid threads after a fork";
  const bootstrap::BootstrapHandle inherited = bootstrap::open_rendezvous({});
  const bootstrap::Listener listener({}, {});
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    expect_exchange(bootstrap::open_rendezvous({}));
    expect_exchange(bootstrap::Listener({}, {}).handle());
    _exit(::testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  expect_exchange(inherited);
  expect_exchange(listener.handle());
}

TEST(Listeners, ListenInTheNetworkNamespaceOfTheirCaller) {
  const bootstrap::BootstrapHandle outside = bootstrap::open_rendezvous({});
  const bootstrap::Listener listener({}, {});
  const bool ran = in_namespaces(CLONE_NEWNET, [] {
    ASSERT_TRUE(switch_loopback(true));
    expect_exchange(bootstrap::Listener({}, {}).handle());
    expect_exchange(bootstrap::open_rendezvous({}));
  });
  expect_exchange(outside);
  if (!ran && !HasFailure()) GTEST_SKIP() << "needs the right to make a network namespace";
}

TEST(Listeners, ShareAPortButNeitherSecretsNorExchanges) {
  const bootstrap::Listener staying({}, {});
  auto leaving = std::make_unique<bootstrap::Listener>(bootstrap::Listener::Options{}, nullptr);
  bootstrap::BootstrapHandle left = leaving->handle();
  left.exchange_id = staying.handle().exchange_id;
  EXPECT_EQ(left.address.text(), staying.handle().address.text());
  bootstrap::Session waiting(left, 0, 2, {std::chrono::seconds(20)});
  expect_exchange(staying.handle());

  EXPECT_FALSE(has_closed(left, std::chrono::seconds(20)));
  leaving.reset();
  EXPECT_TRUE(has_closed(left, std::chrono::seconds(20)));
  EXPECT_FALSE(has_closed(staying.handle(), std::chrono::seconds(20)));
  EXPECT_FALSE(answers(left, std::chrono::seconds(20)));
  EXPECT_TRUE(answers(staying.handle(), std::chrono::seconds(20)));
  EXPECT_THAT([&] { waiting.barrier(); }, ::testing::ThrowsMessage<Error>(HasSubstr("nobody answers")));
}

TEST(Listeners, OneThatIsStoppedNeitherAnswersNorCountsAsClosed) {
  const Socket stopped = Socket::listen(bootstrap::Address::loopback());
  const bootstrap::BootstrapHandle handle{.address = stopped.address()};
  EXPECT_FALSE(answers(handle, std::chrono::milliseconds(100)));
  EXPECT_FALSE(has_closed(handle, std::chrono::milliseconds(100)));
}

TEST(Listeners, AnRpcThatBlocksDelaysNoOtherListener) {
  std::promise<void> entered;
  std::promise<void> released;
  const bootstrap::Listener blocked({}, [&](auto) {
    entered.set_value();
    released.get_future().wait();
    return std::vector{std::byte{1}};
  });
  const bootstrap::Listener other({}, [](auto) { return std::vector{std::byte{2}}; });
  const auto call = [](const bootstrap::Listener& listener) {
    return bootstrap::Session::rpc(listener.handle(), {std::chrono::seconds(20)}).call<char>(0);
  };
  auto slow = std::async(std::launch::async, [&] { return call(blocked); });
  entered.get_future().wait();
  EXPECT_NO_THROW(EXPECT_EQ(call(other), 2));
  EXPECT_NO_THROW(expect_exchange(blocked.handle()));
  released.set_value();
  EXPECT_EQ(slow.get(), 1);
}

TEST(Listeners, QueueWhatARankDoesNotRead) {
  auto [near, far] = Socket::pair();
  Connection server(std::move(near), Connection::Sends::kQueue);
  Connection rank(std::move(far));
  std::vector<std::byte> records(4'000'000);
  for (std::size_t i = 0; i < records.size(); ++i) records[i] = static_cast<std::byte>(i % 251);
  server.send(records);
  EXPECT_TRUE(server.has_output());
  std::optional<bootstrap::Frame> frame;
  eventually([&] { return server.flush(), (frame = rank.receive(records.size())).has_value(); });
  EXPECT_TRUE(frame && frame->body == records);
}

/// Sends more call histories than a socket's buffers hold. Returns the last.
std::string send_call_histories(bootstrap::Gossip& gossip) {
  std::string body;
  for (int i = 0; i < 10'000; ++i) {
    body = fmt::format("{:1000}", i);
    gossip.send({bootstrap::GossipMessage::Kind::kCallHistory, 0, body});
  }
  return body;
}

TEST(Listeners, GossipNeverFillsTheReceiveBufferOfAStoppedProcess) {
  const Socket stopped = Socket::listen(bootstrap::Address::loopback());
  const bootstrap::BootstrapHandle handle{.address = stopped.address()};
  bootstrap::Listener listener({}, {});
  bootstrap::Gossip gossip(listener, 0, 2);
  gossip.monitor(1, handle);
  send_call_histories(gossip);
  gossip.send({bootstrap::GossipMessage::Kind::kFailure, 0, "the end"});

  ASSERT_TRUE(stopped.readable_within(std::chrono::seconds(20)));
  Connection connection(stopped.accept().value());  // NOLINT(bugprone-unchecked-optional-access)
  std::string received;
  EXPECT_TRUE(eventually([&] {
    while (const auto frame = connection.receive(4096))
      received.append(reinterpret_cast<const char*>(frame->body.data()), frame->body.size());
    return received.ends_with("the end");
  }));
  EXPECT_LT(received.size(), 32 * 1024);
}

TEST(Listeners, TheLatestCallHistoryArrivesOnceThePeerReads) {
  bootstrap::Listener first({}, {});
  bootstrap::Listener second({}, {});
  bootstrap::Gossip sender(first, 0, 2);
  bootstrap::Gossip receiver(second, 1, 2);
  sender.monitor(1, second.handle());
  const std::string last = send_call_histories(sender);
  EXPECT_TRUE(eventually([&] {
    sender.receive();
    const auto messages = receiver.receive();
    return !messages.empty() && messages.back().body == last;
  }));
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
