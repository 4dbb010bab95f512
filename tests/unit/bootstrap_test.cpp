// The rendezvous, over loopback, and what ranks agree on through it.

#include <gmock/gmock.h>

#include <deque>
#include <ranges>

#include "bootstrap/exchange.hpp"
#include "bootstrap/listener.hpp"
#include "bootstrap/rendezvous.hpp"
#include "bootstrap/session.hpp"
#include "connect/resources.hpp"
#include "support/threads.hpp"

namespace tutti::test {
namespace {

using bootstrap::BootstrapHandle;
using bootstrap::Session;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

BootstrapHandle create_handle() { return bootstrap::open_rendezvous({}); }

TEST(Bootstrap, UnauthenticatedClientsNeitherJoinNorStall) {
  const BootstrapHandle handle = create_handle();
  const auto silent = bootstrap::Socket::connect(handle.address);
  const auto garbled = bootstrap::Socket::connect(handle.address);
  ASSERT_TRUE(silent && garbled && garbled->send(std::vector(100, std::byte{0xee})));
  BootstrapHandle forged = handle;
  ++forged.secret[1];
  EXPECT_THROW(Session(forged, 0, 1).all_gather(0), Error);

  in_parallel(3, [&](int rank) {
    Session session(handle, rank, 3);
    EXPECT_THAT(session.all_gather(10 * rank), ::testing::ElementsAre(0, 10, 20));
  });
}

TEST(Bootstrap, TheOthersLearnWhyARankLeft) {
  for (const bool explains : {false, true}) {
    const BootstrapHandle handle = create_handle();
    in_parallel(2, [&](int rank) {
      Session session(handle, rank, 2);
      session.all_gather(0);
      if (rank == 1 && explains) session.report_failure(Error(ncclSystemError, "no memory"));
      if (rank == 1) return;
      EXPECT_THAT(
          [&] { session.all_gather(0); },
          ThrowsMessage<Error>(HasSubstr(explains ? "rank 1 failed: no memory" : "rank 1 went away")));
    });
  }
}

TEST(Bootstrap, AnIdOfAnotherMachineOrVersionIsRefused) {
  const auto expect_refusal = [](const BootstrapHandle& handle, const char* phrase) {
    ncclUniqueId id{};
    std::memcpy(&id, &handle, sizeof handle);
    EXPECT_THAT([&] { bootstrap::handle_from_id(id); }, ThrowsMessage<Error>(HasSubstr(phrase)));
  };
  expect_refusal({.secret = {1, 2}, .machine = 1, .address = bootstrap::Address::loopback()},
                 "another machine");
  expect_refusal({.version = bootstrap::kProtocolVersion + 1}, "one Tutti version");
}

TEST(Bootstrap, AListenerRunsConcurrentExchangesAndTellsLateRanksOfAFailure) {
  const bootstrap::Listener listener({}, [](std::span<const std::byte> request) {
    if (request.size() != sizeof(int)) fail(ncclSystemError, "too long");
    return std::vector(request.begin(), request.end());
  });
  const auto handle_of_exchange = [&](int number) {
    BootstrapHandle handle = listener.handle();
    handle.exchange_id = number;
    return handle;
  };
  in_parallel(6, [&](int caller) {
    Session session(handle_of_exchange(caller / 2), caller % 2, 2);
    EXPECT_THAT(session.all_gather(caller), ::testing::ElementsAre(caller / 2 * 2, caller / 2 * 2 + 1));
  });

  Session(handle_of_exchange(7), 0, 2).report_failure(Error(ncclSystemError, "no memory"));
  EXPECT_EQ(Session::rpc(listener.handle()).call<int>(5), 5);
  EXPECT_THAT([&] { Session::rpc(listener.handle()).call<int>(5.0); }, ThrowsMessage<Error>("too long"));
  EXPECT_THAT([&] { Session(handle_of_exchange(7), 1, 2).barrier(); },
              ThrowsMessage<Error>(HasSubstr("rank 0 failed: no memory")));

  BootstrapHandle forged = listener.handle();
  ++forged.secret[0];
  EXPECT_THROW(Session::rpc(forged).call<int>(5), Error);
}

TEST(Bootstrap, RanksForwardRecordsInLargeExchanges) {
  for (const int ranks : {9, 16, 17, 100}) {  // from 73 ranks on, some are three hops from the listener
    const BootstrapHandle handle = create_handle();
    in_parallel(ranks, [&](int rank) {
      bootstrap::Listener listener({}, {});
      Session session(handle, rank, ranks);
      session.forward_through(listener);
      for (int round = 0; round < 3; ++round) {
        const std::vector<int> records = session.all_gather(round * ranks + rank);
        EXPECT_TRUE(std::ranges::equal(records, std::views::iota(round * ranks, (round + 1) * ranks)));
        if (round == 1) session.barrier();
      }
    });
  }
}

TEST(Bootstrap, AllRanksLearnThatAForwardingRankFailed) {
  constexpr int kRanks = 80;
  const BootstrapHandle handle = create_handle();
  in_parallel(kRanks, [&](int rank) {
    bootstrap::Listener listener({}, {});
    Session session(handle, rank, kRanks);
    session.forward_through(listener);
    session.all_gather(0);
    if (rank == 8) return session.report_failure(Error(ncclSystemError, "no memory"));
    EXPECT_THAT([&] { session.all_gather(0); }, ThrowsMessage<Error>(HasSubstr("rank 8 failed: no memory")));
  });
}

TEST(Bootstrap, AnExchangeSendsARankOnlyTheSliceItAsksFor) {
  bootstrap::Exchange exchange;
  std::deque<bootstrap::Connection> connections;
  std::deque<bootstrap::Connection> ranks;
  for (int rank = 0; rank < 3; ++rank) {
    auto [near, far] = bootstrap::Socket::pair();
    exchange.add_rank({.rank = rank, .ranks = 3}, connections.emplace_back(std::move(near)));
    ranks.emplace_back(std::move(far));
  }
  const auto send_slice = [&](int rank, std::uint32_t first, std::uint32_t count) {
    exchange.add_record(rank,
                        bootstrap::bytes_of(std::array<std::uint32_t, 3>{first, count, 'a' + 0U + rank}));
    exchange.answer_if_complete();
  };
  const auto received = [&](int rank) {
    std::vector<std::byte> body =
        ranks[rank].receive(100).value_or(bootstrap::Frame{.body{std::byte{'?'}}}).body;
    std::erase(body, std::byte{});
    return std::string(reinterpret_cast<const char*>(body.data()), body.size());
  };
  send_slice(0, 0, 3);
  send_slice(2, 1, 1);
  EXPECT_EQ(received(0), "?");
  EXPECT_THROW(send_slice(2, 0, 0), Error);
  EXPECT_THROW(send_slice(1, 2, 2), Error);
  EXPECT_THROW(send_slice(1, 2, UINT32_MAX), Error);
  EXPECT_THROW(exchange.add_record(1, bootstrap::bytes_of(bootstrap::RankRange{})), Error);
  send_slice(1, 0, 0);
  EXPECT_EQ(received(0) + "|" + received(1) + "|" + received(2), "abc||b");
}

TEST(Bootstrap, RanksAgreeOnTheAddressThatAllReach) {
  const BootstrapHandle handle = create_handle();
  const bootstrap::Address unused_address =
      bootstrap::Socket::listen(bootstrap::Address::loopback()).address();
  in_parallel(2, [&](int rank) {
    BootstrapHandle own = handle;
    own.alternatives[0] = handle.address;
    if (rank == 1) own.address = unused_address;
    own.alternatives[1] = unused_address;
    EXPECT_TRUE(Session(own, rank, 2).agree_on_address({"=lo"}).same_interface(handle.address));
  });
}

TEST(Interfaces, AreChosenByNameAndFamily) {
  std::vector<bootstrap::Interface> interfaces;  // told apart by their ports
  for (const char* name : {"lo", "ib0", "eth10", "eth1", "eth1"}) {
    const auto port = static_cast<std::uint16_t>(interfaces.size() + 1);
    interfaces.push_back({name, bootstrap::root_address(
                                    {.root_host = port % 3 == 2 ? "::1" : "127.0.0.1", .root_port = port})});
  }
  const auto choose = [&](const char* list, std::optional<bool> ipv6 = {}) {
    std::string chosen;
    for (const auto& address : choose_interfaces({list, ipv6}, interfaces))
      chosen += (chosen.empty() ? "" : " ") + address.text();
    return chosen;
  };
  EXPECT_EQ(choose(""), "127.0.0.1:3 127.0.0.1:4");  // for a job that spans machines
  EXPECT_EQ(choose("eth1"), "127.0.0.1:3 127.0.0.1:4");
  EXPECT_EQ(choose("=eth1"), "127.0.0.1:4");
  EXPECT_EQ(choose("ETH", true), "[::1]:5");
  EXPECT_EQ(choose("docker, ib"), "[::1]:2");
  EXPECT_EQ(choose("^lo,eth"), "[::1]:2");
  EXPECT_EQ(choose("^=lo,eth10"), "127.0.0.1:4");
  EXPECT_THAT([&] { choose("ib", false); },
              ThrowsMessage<Error>(HasSubstr("NCCL_SOCKET_FAMILY: eth1, eth10, lo")));
}

PeerInfo gpu_peer(std::uint64_t process, char bus) {
  return {.process = process,
          .device = {
              .processor = backend::Processor::kGpu, .bus_id = {bus}, .compute_units = 120, .threads = 256}};
}

TEST(RankInfos, CommunicatorsOnASharedGpuFitTogether) {
  std::vector infos{gpu_peer(1, 'a'), gpu_peer(2, 'a')};
  std::uint32_t blocks = 0;
  for (; infos[1].earlier_communicators < 6; ++infos[1].earlier_communicators)
    blocks += 2 * model_machine(agree_on_facts(infos)).base_layout.channels();
  EXPECT_EQ(blocks, 2 * (30 + 15 + 7 + 3 + 1 + 1));

  infos[1].device.bus_id = {'b'};
  EXPECT_EQ(model_machine(agree_on_facts(infos)).base_layout.channels(), 32);
}

TEST(RankInfos, TheTightestRankSetsTheLimits) {
  std::vector infos{gpu_peer(1, 'a'), gpu_peer(2, 'a'), gpu_peer(2, 'b')};
  infos[2].limits.max_blocks = 7;
  const MachineFacts facts = agree_on_facts(infos);
  EXPECT_EQ(facts.interconnect, Interconnect::kGpuLinks);
  EXPECT_EQ(facts.compute_units, 60);
  EXPECT_EQ(facts.limits.max_blocks, 7);
  EXPECT_FALSE(shares_device_in_process(infos, infos[1]));

  infos[1].choice.preferred = 2;
  EXPECT_THAT([&] { agree_on_facts(infos); }, ThrowsMessage<Error>(HasSubstr("TUTTI_ALGO differs")));
}

TEST(RankInfos, CoresAreCountedOverAllRanks) {
  std::vector<PeerInfo> infos{{.cores = {1}}, {.cores = {2}}};  // as mpirun binds them
  EXPECT_FALSE(outnumber_cores(infos, infos[0]));
  infos.push_back({.cores = {3}});
  EXPECT_TRUE(outnumber_cores(infos, infos[0]));
  infos[2].listener.machine = 7;  // on another machine
  EXPECT_FALSE(outnumber_cores(infos, infos[0]));
}

TEST(Transports, AllRanksFallBackWhenIpcIsRefused) {
  if (!TUTTI_BACKEND_HOST) GTEST_SKIP() << "needs the host back end, whose IPC export always fails";
  const BootstrapHandle handle = create_handle();
  const std::vector infos{gpu_peer(1, 'a'), gpu_peer(2, 'b')};
  in_parallel(2, [&](int rank) {
    Session session(handle, rank, 2);
    const auto resources = connect_ranks(session, infos, {});
    EXPECT_EQ(resources->transport, "shared memory");
    EXPECT_THAT(resources->peer_access.reason(), HasSubstr("rank 0: processes cannot map"));
    *resources->staging->addresses[1 - rank] = static_cast<std::byte>(10 + rank);
    session.all_gather(0);
    EXPECT_EQ(*resources->staging->addresses[rank], static_cast<std::byte>(11 - rank));
  });
}

}  // namespace
}  // namespace tutti::test
