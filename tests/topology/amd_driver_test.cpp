// Machines whose xGMI links and partitions only KFD knows.

#include <gmock/gmock.h>

#include "support/fake_machine.hpp"
#include "topology/discovery.hpp"
#include "topology/links.hpp"
#include "topology/machines.hpp"
#include "topology/nearest.hpp"
#include "topology/ring.hpp"

namespace tutti::test {
namespace {

using namespace topology;
using enum PathKind;
using ::testing::ElementsAre;

Links links_among_all(const Topology& machine) {
  return summarize_links(machine, devices_in_role(machine, Role::kGpu));
}

/// Each GPU is linked to two neighbours. The driver lists the longer routes too, without a rate.
FakeXgmi circle_of_eight(int a, int b) {
  const int hops = std::min((a - b + 8) % 8, (b - a + 8) % 8);
  return {hops, hops == 1 ? 100'000 : 0};
}

TEST(Kfd, GivesTheMeshOfAnMi300xServerWithoutRsmi) {
  const FakeMachine fake(instinct_gpus(), xgmi_mesh, instinct_server(0));
  const Topology machine = discover("");
  ASSERT_EQ(devices_in_role(machine, Role::kGpu).size(), 8);
  for (int a = 0; a < 8; ++a) {
    for (int b = 0; b < a; ++b) EXPECT_EQ(find_path(machine, a, b), (Path{kXgmi, 1, 64})) << a << ", " << b;
  }
  EXPECT_EQ(links_among_all(machine).rate, 64);
  EXPECT_FALSE(links_among_all(machine).rate_is_shared);
}

TEST(Kfd, CorrectsTheRatesOfRsmi) {
  const FakeMachine fake(instinct_gpus(), xgmi_mesh, instinct_server(100));
  EXPECT_EQ(find_path(discover(""), 0, 7), (Path{kXgmi, 1, 64}));
}

TEST(Kfd, ALinkWithoutARateHasThatOfItsArchitecture) {
  for (const auto& [target, rate] : {std::pair{0, 50.0}, {90010, 50}, {90402, 64}, {90500, 64}}) {
    const FakeMachine fake({{"0000:01:00.0", 1, 0, target}, {"0000:02:00.0", 1, 0, target}},
                           [](int, int) { return FakeXgmi{1, 0}; });
    EXPECT_EQ(find_path(discover(""), 0, 1), (Path{kXgmi, 1, rate})) << target;
  }
}

TEST(Kfd, EachPartitionIsAGpuThatItsBusIdFinds) {
  std::vector<FakeGpu> gpus = instinct_gpus();
  gpus.front().partitions = gpus.back().partitions = 8;
  const FakeMachine fake(gpus, xgmi_mesh, instinct_server(0));
  const Topology machine = discover("");
  ASSERT_EQ(devices_in_role(machine, Role::kGpu).size(), 22);
  EXPECT_EQ(find_gpu(machine, "0000:10:00.7"), 7);
  EXPECT_EQ(find_gpu(machine, "0000:80:00.3"), 17);
  EXPECT_EQ(find_gpu(machine, "0000:11:00.0"), std::nullopt) << "it is a NIC";

  EXPECT_EQ(find_path(machine, 15, 21), (Path{kPartition, 1, 819.2}));
  EXPECT_EQ(find_path(machine, 3, 17), (Path{kXgmi, 1, 64}));
  EXPECT_EQ(staging_node(machine, 17), 1);
  const int nic = assign_nics(machine, std::array{17}).front();
  EXPECT_EQ(machine.devices.at(nic).address, "0000:81:00.0");
  EXPECT_EQ(find_path(machine, 17, nic), (Path{kPcieSwitch, 2, 64}));
}

TEST(Kfd, ThePartitionsInUseShareTheLinksOfTheirGpu) {
  const FakeMachine fake(instinct_gpus(4), xgmi_mesh, instinct_server(0));
  const Topology machine = discover("");
  EXPECT_EQ(summarize_links(machine, std::array{1, 6}).rate, 64);
  EXPECT_EQ(summarize_links(machine, std::array{0, 1, 4, 5}).rate, 16);
  EXPECT_EQ(summarize_links(machine, std::array{0, 1, 2}).rate, 819.2 / 2);
  const Links all = links_among_all(machine);
  EXPECT_EQ(all.rate, 4);
  EXPECT_EQ(all.ring_rate, 64) << "a ring leaves each GPU once";
  EXPECT_FALSE(all.rate_is_shared);
  EXPECT_THAT(ring_order(machine, std::array{0, 5, 2, 4, 1, 0}), ElementsAre(0, 5, 4, 2, 3, 1));
}

TEST(Kfd, PartitionsShareAPcieLinkToo) {
  const FakeMachine fake(instinct_gpus(2), no_xgmi, instinct_server(0));
  const Links links = links_among_all(discover(""));
  EXPECT_EQ(links.rate, 32);
  EXPECT_TRUE(links.rate_is_shared);
}

TEST(Kfd, GpusMayBePartitionedDifferently) {
  const FakeMachine fake({{"0000:01:00.0", 2}, {"0000:02:00.0"}, {"0000:03:00.0", 4}}, xgmi_mesh);
  const Topology machine = discover("");
  std::vector<int> wholes(machine.devices.size());
  for (int gpu = 0; gpu < std::ssize(wholes); ++gpu) wholes[gpu] = whole_gpu(machine, gpu);
  EXPECT_THAT(wholes, ElementsAre(0, 0, 2, 3, 3, 3, 3));
  EXPECT_EQ(links_among_all(machine).rate, 8);
}

TEST(Kfd, PciFunctionsOfOneSlotAreNotPartitions) {
  const Xml slot = port(32, pci_function(1, 0, kMi300x, 32) + pci_function(1, 1, kMi300x, 32));
  const FakeMachine fake({{"0000:01:00.0"}, {"0000:01:00.1"}}, xgmi_mesh,
                         two_sockets(kEpyc, {host_bridge(slot), ""}));
  EXPECT_EQ(find_path(discover(""), 0, 1), (Path{kXgmi, 1, 64}));
}

TEST(Kfd, TwoHivesAreJoinedByPcie) {
  const FakeMachine fake(
      instinct_gpus(), [](int a, int b) { return FakeXgmi{a % 2 == b % 2 ? 1 : 0, 50'000}; },
      instinct_server(0));
  const Topology machine = discover("");
  EXPECT_EQ(find_path(machine, 0, 6), (Path{kXgmi, 1, 50}));
  EXPECT_EQ(find_path(machine, 0, 1).kind, kNode);
  EXPECT_TRUE(links_among_all(machine).rate_is_shared);

  const std::vector<int> ring = ring_order(machine, devices_in_role(machine, Role::kGpu));
  int crossings = 0;
  for (int i = 0; i < 8; ++i) crossings += ring.at(i) % 2 != ring.at((i + 1) % 8) % 2 ? 1 : 0;
  EXPECT_EQ(crossings, 2);
}

TEST(Kfd, AWeightGivesTheHopsOfARoute) {
  const FakeMachine fake(instinct_gpus(), circle_of_eight, instinct_server(0));
  const Topology machine = discover("");
  EXPECT_EQ(find_path(machine, 0, 7), (Path{kXgmi, 1, 100}));
  EXPECT_EQ(find_path(machine, 0, 2), (Path{kXgmi, 2, 100}));
  EXPECT_EQ(find_path(machine, 6, 2), (Path{kXgmi, 4, 100}));
}

TEST(Kfd, ARouteMayLeadThroughAGpuThatIsHidden) {
  const FakeMachine fake(instinct_gpus(), circle_of_eight, instinct_server(0));
  fake.deny(1);
  EXPECT_EQ(find_path(discover(""), 0, 2), (Path{kXgmi, 2, 64})) << "not the 6 hops the other way round";
  fake.deny(7);
  const Topology machine = discover("");
  EXPECT_EQ(find_path(machine, 2, 0), (Path{kXgmi, 2, 64}));
  EXPECT_TRUE(machine.devices.at(1).hidden);
  EXPECT_FALSE(machine.devices.at(2).hidden);
}

TEST(Kfd, AContainerMayHaveOnlyLaterPartitions) {
  for (const Xml& xml : {instinct_server(0), Xml(kMachineWithoutPci)}) {
    const FakeMachine fake({{"0000:10:00.0", 4}, {"0000:20:00.0", 2}}, xgmi_mesh, xml);
    for (const auto& [gpu, partition] : {std::pair{0, 0}, {0, 1}, {1, 0}}) fake.deny(gpu, partition);
    const Topology machine = discover("");
    const auto at = [&](const char* bus_id) { return find_gpu(machine, bus_id).value_or(kNone); };
    EXPECT_EQ(at("0000:10:00.1"), kNone);
    EXPECT_EQ(find_path(machine, at("0000:10:00.2"), at("0000:10:00.3")).kind, kPartition);
    EXPECT_EQ(find_path(machine, at("0000:10:00.3"), at("0000:20:00.1")), (Path{kXgmi, 1, 64}));
  }
}

TEST(Kfd, GivesTheGpusThatThePciTreeLacks) {
  const FakeMachine fake({{"10000:00:00.0", 1, 1}, {"ab12:00:1f.0", 1, 1}, {"0000:00:02.0"}}, no_xgmi,
                         cube_mesh_server());
  const Topology machine = discover("");
  EXPECT_EQ(find_gpu(machine, "0000:00:02.0"), 0);
  EXPECT_EQ(find_gpu(machine, "AB12:00:1F.0"), 9);
  EXPECT_EQ(find_gpu(machine, "10000:00:00.0"), 10);
  EXPECT_EQ(staging_node(machine, 9), 1);
  EXPECT_THAT(machine.devices.at(9).cpus, ElementsAre(4, 5, 6, 7));
  EXPECT_EQ(find_path(machine, 9, 10), (Path{kNode, 1, 32, false}));
  EXPECT_EQ(find_path(machine, 1, 5), (Path{kNvlink, 1, 50})) << "the other GPUs keep their links";
}

TEST(Kfd, WithoutKfdHwlocDecides) {
  for (const auto& [rate, kind] : {std::pair{0, kMachine}, {100, kXgmi}}) {
    const FakeMachine fake({}, no_xgmi, instinct_server(rate));
    const ScopedSetting no_driver("HWLOC_FSROOT", "/no/such/root");
    const Topology machine = discover("");
    EXPECT_EQ(find_path(machine, 0, 7).kind, kind);
    EXPECT_FALSE(machine.devices.at(0).hidden);
  }
}

TEST(Kfd, IsNotAskedAboutAnExport) {
  const FakeMachine fake(instinct_gpus(2), xgmi_mesh);
  EXPECT_EQ(devices_in_role(load(instinct_server(0)), Role::kGpu).size(), 8);
}

}  // namespace
}  // namespace tutti::test
