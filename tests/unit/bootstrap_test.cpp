// The rendezvous, over loopback, and what ranks agree on through it.

#include <gmock/gmock.h>

#include <deque>
#include <ranges>

#include "bootstrap/exchange.hpp"
#include "bootstrap/rendezvous.hpp"
#include "bootstrap/session.hpp"
#include "connect/resources.hpp"
#include "support/threads.hpp"

namespace tutti::test {
namespace {

using bootstrap::Invitation;
using bootstrap::Session;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Invitation invite() { return bootstrap::open_rendezvous({}); }

TEST(Bootstrap, StrangersNeitherJoinNorStall) {
  const Invitation invitation = invite();
  const auto silent = bootstrap::Socket::connect(invitation.address);
  const auto garbled = bootstrap::Socket::connect(invitation.address);
  ASSERT_TRUE(silent && garbled && garbled->send(std::vector(100, std::byte{0xee})));
  Invitation forged = invitation;
  ++forged.secret[1];
  EXPECT_THROW(Session(forged, 0, 1).all_gather(0), Error);

  in_parallel(3, [&](int rank) {
    Session session(invitation, rank, 3);
    EXPECT_THAT(session.all_gather(10 * rank), ::testing::ElementsAre(0, 10, 20));
  });
}

TEST(Bootstrap, TheOthersLearnWhyARankLeft) {
  for (const bool explains : {false, true}) {
    const Invitation invitation = invite();
    in_parallel(2, [&](int rank) {
      Session session(invitation, rank, 2);
      session.all_gather(0);
      if (rank == 1 && explains) session.abandon(Error(ncclSystemError, "no memory"));
      if (rank == 1) return;
      EXPECT_THAT(
          [&] { session.all_gather(0); },
          ThrowsMessage<Error>(HasSubstr(explains ? "rank 1 failed: no memory" : "rank 1 went away")));
    });
  }
}

TEST(Bootstrap, AnIdOfAnotherMachineOrVersionIsRefused) {
  const auto expect_refusal = [](const Invitation& invitation, const char* phrase) {
    ncclUniqueId id{};
    std::memcpy(&id, &invitation, sizeof invitation);
    EXPECT_THAT([&] { bootstrap::read_invitation(id); }, ThrowsMessage<Error>(HasSubstr(phrase)));
  };
  expect_refusal({.host = 1, .address = bootstrap::Address::loopback()}, "another machine");
  expect_refusal({.version = bootstrap::kProtocolVersion + 1}, "one Tutti version");
}

TEST(Bootstrap, AVenueHoldsMeetingsSideBySideAndTellsLatecomersOfAFailure) {
  const bootstrap::Venue venue({}, [](std::span<const std::byte> request) {
    if (request.size() != sizeof(int)) fail(ncclSystemError, "too long");
    return std::vector(request.begin(), request.end());
  });
  const auto meeting = [&](int number) {
    Invitation invitation = venue.invitation();
    invitation.meeting = number;
    return invitation;
  };
  in_parallel(6, [&](int caller) {
    Session session(meeting(caller / 2), caller % 2, 2);
    EXPECT_THAT(session.all_gather(caller), ::testing::ElementsAre(caller / 2 * 2, caller / 2 * 2 + 1));
  });

  Session(meeting(7), 0, 2).abandon(Error(ncclSystemError, "no memory"));
  EXPECT_EQ(Session::errand(venue.invitation()).ask<int>(5), 5);
  EXPECT_THAT([&] { Session::errand(venue.invitation()).ask<int>(5.0); }, ThrowsMessage<Error>("too long"));
  EXPECT_THAT([&] { Session(meeting(7), 1, 2).barrier(); },
              ThrowsMessage<Error>(HasSubstr("rank 0 failed: no memory")));

  Invitation forged = venue.invitation();
  ++forged.secret[0];
  EXPECT_THROW(Session::errand(forged).ask<int>(5), Error);
}

TEST(Bootstrap, RanksPassRecordsOnInLargeMeetings) {
  for (const int ranks : {9, 16, 17, 100}) {  // from 73, a rank is three steps from the place
    const Invitation invitation = invite();
    in_parallel(ranks, [&](int rank) {
      bootstrap::Venue venue({}, {});
      Session session(invitation, rank, ranks);
      session.relay_through(venue);
      for (int round = 0; round < 3; ++round) {
        const std::vector<int> records = session.all_gather(round * ranks + rank);
        EXPECT_TRUE(std::ranges::equal(records, std::views::iota(round * ranks, (round + 1) * ranks)));
        if (round == 1) session.barrier();
      }
    });
  }
}

TEST(Bootstrap, AllRanksLearnOfOneThatWasToPassRecordsOnAndFailed) {
  constexpr int kRanks = 80;
  const Invitation invitation = invite();
  in_parallel(kRanks, [&](int rank) {
    bootstrap::Venue venue({}, {});
    Session session(invitation, rank, kRanks);
    session.relay_through(venue);
    session.all_gather(0);
    if (rank == 8) return session.abandon(Error(ncclSystemError, "no memory"));
    EXPECT_THAT([&] { session.all_gather(0); }, ThrowsMessage<Error>(HasSubstr("rank 8 failed: no memory")));
  });
}

TEST(Bootstrap, ThePlaceSendsARankOnlyWhatItAsksFor) {
  bootstrap::Meeting meeting;
  std::deque<bootstrap::Connection> seats;
  std::deque<bootstrap::Connection> ranks;
  for (int rank = 0; rank < 3; ++rank) {
    auto [near, far] = bootstrap::Socket::pair();
    meeting.seat({.rank = rank, .ranks = 3}, seats.emplace_back(std::move(near)));
    ranks.emplace_back(std::move(far));
  }
  const auto say = [&](int rank, std::uint32_t first, std::uint32_t count) {
    meeting.take(rank, bootstrap::bytes_of(std::array<std::uint32_t, 3>{first, count, 'a' + 0U + rank}));
    meeting.answer_if_complete();
  };
  const auto heard = [&](int rank) {
    std::vector<std::byte> body =
        ranks[rank].receive(100).value_or(bootstrap::Frame{.body{std::byte{'?'}}}).body;
    std::erase(body, std::byte{});
    return std::string(reinterpret_cast<const char*>(body.data()), body.size());
  };
  say(0, 0, 3);
  say(2, 1, 1);
  EXPECT_EQ(heard(0), "?");
  EXPECT_THROW(say(2, 0, 0), Error);
  EXPECT_THROW(say(1, 2, 2), Error);
  EXPECT_THROW(say(1, 2, UINT32_MAX), Error);
  EXPECT_THROW(meeting.take(1, bootstrap::bytes_of(bootstrap::Slice{})), Error);
  say(1, 0, 0);
  EXPECT_EQ(heard(0) + "|" + heard(1) + "|" + heard(2), "abc||b");
}

TEST(Bootstrap, RanksAgreeOnTheAddressThatAllReach) {
  const Invitation invitation = invite();
  const bootstrap::Address deserted = bootstrap::Socket::listen(bootstrap::Address::loopback()).address();
  in_parallel(2, [&](int rank) {
    Invitation own = invitation;
    own.alternatives[0] = invitation.address;
    if (rank == 1) own.address = deserted;
    own.alternatives[1] = deserted;
    EXPECT_EQ(Session(own, rank, 2).agree_on_address().text(), invitation.address.text());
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

Member gpu_member(std::uint64_t process, char bus) {
  return {
      .process = process,
      .device = {.processor = backend::Processor::kGpu, .bus_id = {bus}, .compute_units = 120, .lanes = 256}};
}

TEST(Roster, TheTightestRankSetsTheLimits) {
  std::vector members{gpu_member(1, 'a'), gpu_member(2, 'a'), gpu_member(2, 'b')};
  members[2].limits.max_blocks = 7;
  const MachineFacts facts = agree_on_facts(members);
  EXPECT_EQ(facts.medium, Medium::kGpuLinks);
  EXPECT_EQ(facts.compute_units, 60);
  EXPECT_EQ(facts.limits.max_blocks, 7);
  EXPECT_FALSE(shares_device_in_process(members, members[1]));

  members[1].choice.preferred = 2;
  EXPECT_THAT([&] { agree_on_facts(members); }, ThrowsMessage<Error>(HasSubstr("TUTTI_ALGO differs")));
}

TEST(Roster, CoresAreCountedOverAllRanks) {
  std::vector<Member> members{{.cores = {1}}, {.cores = {2}}};  // as mpirun binds them
  EXPECT_FALSE(outnumber_cores(members, members[0]));
  members.push_back({.cores = {3}});
  EXPECT_TRUE(outnumber_cores(members, members[0]));
  members[2].venue.host = 7;  // on another machine
  EXPECT_FALSE(outnumber_cores(members, members[0]));
}

TEST(Transports, AllRanksFallBackWhenIpcIsRefused) {
  if (!TUTTI_BACKEND_HOST) GTEST_SKIP() << "needs the host back end, whose IPC export always fails";
  const Invitation invitation = invite();
  const std::vector members{gpu_member(1, 'a'), gpu_member(2, 'b')};
  in_parallel(2, [&](int rank) {
    Session session(invitation, rank, 2);
    const auto resources = connect_ranks(session, members, {});
    EXPECT_EQ(resources->transport, "shared memory");
    EXPECT_THAT(resources->peer_access.reason(), HasSubstr("rank 0: processes cannot map"));
    *resources->windows->addresses[1 - rank] = static_cast<std::byte>(10 + rank);
    session.all_gather(0);
    EXPECT_EQ(*resources->windows->addresses[rank], static_cast<std::byte>(11 - rank));
  });
}

}  // namespace
}  // namespace tutti::test
