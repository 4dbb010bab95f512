// The rules of RDMA providers, their faults and their settings, against the imitations of flaky_fabric.cpp.
// Runs in a network namespace with the interface test0, because RDMA is never used on loopback.

#include <rdma/fabric.h>

#include "fabric/fabric_rank.hpp"
#include "fabric/flaky_fabric.hpp"
#include "support/faults.hpp"

namespace tutti::test {
namespace {

using flaky_fabric::controls;
using flaky_fabric::Imitation;
using ::testing::AllOf;
using ::testing::HasSubstr;

class Providers : public DeviceTest {
 protected:
  Providers() { controls().imitation = Imitation::kVerbs; }
  void TearDown() override { EXPECT_EQ(controls().broken_rules, 0); }

  /// The transport of a new communicator on which an all-reduce is right, and the warnings of its init.
  static std::pair<std::string, std::string> try_world() {
    ::testing::internal::CaptureStderr();
    TestComm world(2, "ab");
    const std::string warnings = ::testing::internal::GetCapturedStderr();
    EXPECT_TRUE(world.run({{.count = 100'000, .ranks = 2}}));
    return {world.dump_value(0, "transport"), warnings};
  }
  static std::string transport_with(const char* name, const char* value) {
    const ScopedSetting setting(name, value);
    return try_world().first;
  }
  static auto is_tcp() { return ::testing::ContainsRegex("(net|tcp) on test0"); }

 private:
  ScopedSetting interface_{"NCCL_SOCKET_IFNAME", "test0"};
  ScopedSetting write_data_{"FI_CXI_ENABLE_WRITEDATA", "1"};
};

class Rules : public Providers, public ::testing::WithParamInterface<Imitation> {
 protected:
  Rules() { controls().imitation = GetParam(); }
};

TEST_P(Rules, AreKeptFromAOneWayFirstContactToTheClose) {
  {
    TestComm world(4, "abcd");
    EXPECT_THAT(world.dump_value(0, "transport"), HasSubstr("on nic0"));
    const auto data = ascending_arrays(4, 100, 1);
    ASSERT_OK(ncclSend(data[0].data(), 100, ncclInt, 2, world.comm(0), world.stream(0)));
    ASSERT_OK(ncclRecv(data[2].data(), 100, ncclInt, 0, world.comm(2), world.stream(2)));
    ASSERT_OK(world.outcome(2));
    EXPECT_THAT(data[2].read(), ::testing::Each(1));
    EXPECT_TRUE(world.run({{.count = 300'000, .ranks = 4}}));
  }
  EXPECT_TRUE(eventually([] { return controls().open_endpoints == 0; }));
}

TEST_P(Rules, AreKeptWithDeviceMemory) {
  const bootstrap::Address address = bootstrap::allowed_addresses({.interfaces = "test0"}).at(0);
  const ofi::Provider provider =
      ofi::find_providers({.address = address, .device_memory = true}).usable.at(0);
  ASSERT_TRUE(provider.supports_hmem());
  FabricRank sender(provider, 0, {.device_memory = true});
  FabricRank receiver(provider, 1, {.device_memory = true});
  connect(sender, receiver);
  expect_pieces_to_cross(sender, receiver);
}

INSTANTIATE_TEST_SUITE_P(All, Rules, ::testing::Values(Imitation::kVerbs, Imitation::kEfa, Imitation::kCxi));

TEST_F(Providers, CxiIsNotUsedWithoutCompletionData) {
  controls().imitation = Imitation::kCxi;
  const ScopedSetting off("FI_CXI_ENABLE_WRITEDATA", "0");
  EXPECT_THAT(try_world(), ::testing::Pair(is_tcp(), HasSubstr("it needs FI_CXI_ENABLE_WRITEDATA=1")));
}

TEST_F(Providers, SettingsChooseTheNic) {
  EXPECT_THAT(transport_with("NCCL_IB_HCA", "nic"), HasSubstr("on nic0"));
  EXPECT_THAT(transport_with("NCCL_IB_HCA", "=nic1:1"), HasSubstr("on nic1"));
  EXPECT_THAT(transport_with("NCCL_IB_HCA", "^nic0"), HasSubstr("on nic1"));
  EXPECT_THAT(transport_with("NCCL_NET", "Socket"), is_tcp());
  const ScopedSetting none("NCCL_IB_HCA", "nic0:2,nic2");
  EXPECT_THAT(try_world(), ::testing::Pair(is_tcp(), HasSubstr("on nic1 (NCCL_IB_HCA rules it out)")));
}

TEST_F(Providers, ASettingIsFollowedOrWarnedOf) {
  const ScopedSetting traffic_class("NCCL_IB_TC", "104");
  const ScopedSetting gid("NCCL_IB_GID_INDEX", "3");
  EXPECT_THAT(try_world().second,
              AllOf(HasSubstr("NCCL_IB_TC is ignored"), HasSubstr("NCCL_IB_GID_INDEX is ignored")));
  controls().imitation = Imitation::kCxi;
  EXPECT_THAT(try_world().second, ::testing::Not(HasSubstr("NCCL_IB_TC")));
  EXPECT_EQ(controls().traffic_class, fi_tc_dscp_set(26));

  controls().imitation = Imitation::kNone;
  const ScopedSetting net("NCCL_NET", "IB");
  EXPECT_THAT(try_world(), ::testing::Pair(is_tcp(), HasSubstr("NCCL_NET asks for RDMA")));
}

TEST_F(Providers, ANicThatCannotBeOpenedGivesTcp) {
  controls().rdma_open_fails = true;
  EXPECT_THAT(try_world(), ::testing::Pair(is_tcp(), HasSubstr("rank 0 cannot open verbs;ofi_rxm on nic0")));
}

TEST_F(Providers, ADeadNicGivesTcpAndOneWarning) {
  controls().rdma_is_dead = true;
  const auto [transport, warnings] = try_world();
  EXPECT_THAT(transport, is_tcp());
  EXPECT_THAT(warnings, AllOf(HasSubstr("falling back to"), HasSubstr("from rank 0 on nic0")));
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 1);
  EXPECT_THAT(try_world(), ::testing::Pair(is_tcp(), ""));
}

TEST_F(Providers, ALostCreditIsAnError) {
  const TestComm world(2, "ab");
  const auto data = ascending_arrays(2, 100, 1);
  controls().lost_data = ProxyRequest{ProxyRequest::Type::kCredit}.packed();
  controls().lost_mask = 7;
  ASSERT_OK(ncclSend(data[0].data(), 100, ncclInt, 1, world.comm(0), world.stream(0)));
  ASSERT_OK(ncclRecv(data[1].data(), 100, ncclInt, 0, world.comm(1), world.stream(1)));
  for (const int rank : {1, 0})
    EXPECT_TRUE(
        failed_with(await_failure(world.comm(rank)), ncclRemoteError, "the fabric cannot reach rank 0"));
}

TEST_F(Providers, AnErrorOfNoOperationFailsTheCommunicatorsButNoLaterOne) {
  for (const auto& [trigger, text] : {std::pair{&controls().queue_fails, "provider error 12"},
                                      std::pair{&controls().event_fails, "provider error 13"}}) {
    const std::array<TestComm, 2> worlds{TestComm(2, "ab"), TestComm(2, "ab")};
    *trigger = true;
    for (const TestComm& world : worlds) {
      EXPECT_NE(await_failure(world.comm(0)), ncclSuccess);
      EXPECT_THAT(ncclGetLastError(nullptr), AllOf(HasSubstr("verbs;ofi_rxm on nic0"), HasSubstr(text)));
    }
    EXPECT_THAT(try_world().first, HasSubstr("on nic0"));
  }
}

TEST_F(Providers, CommunicatorsShareEndpoints) {
  std::vector<std::unique_ptr<TestComm>> worlds;
  for (int i = 0; i < 10; ++i) worlds.push_back(std::make_unique<TestComm>(2, "ab"));
  EXPECT_EQ(controls().open_endpoints, 2);
  for (; !worlds.empty(); worlds.pop_back()) EXPECT_TRUE(worlds.front()->run({{.count = 1000, .ranks = 2}}));
}

}  // namespace
}  // namespace tutti::test
