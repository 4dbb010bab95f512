// The NIC, the staging NUMA node and the proxy CPUs that each GPU gets.
#include "topology/nearest.hpp"

#include <gmock/gmock.h>

#include "topology/discovery.hpp"
#include "topology/machines.hpp"

namespace tutti::test {
namespace {

using namespace topology;
using ::testing::ElementsAre;

std::vector<std::string> nics_of(const Xml& xml) {
  const Topology machine = load(xml);
  std::vector<std::string> names;
  for (const int nic : assign_nics(machine, devices_in_role(machine, Role::kGpu)))
    names.push_back(machine.devices.at(nic).name);
  return names;
}

Xml rdma_card(int bus, const std::string& name, int port_state = 4) {
  return card(bus, kConnectX, 32, verbs_device(name, port_state));
}

TEST(Nics, EachGpuGetsTheOneOnItsSwitch) {
  EXPECT_THAT(nics_of(instinct_server()),
              ElementsAre("mlx5_7", "mlx5_6", "mlx5_5", "mlx5_4", "mlx5_3", "mlx5_2", "mlx5_1", "mlx5_0"));
}

TEST(Nics, ASlowPlainDeadOrDriverlessOneDoesNotWinByBeingNear) {
  EXPECT_THAT(nics_of(radeon_workstation()), ElementsAre("ens2", "ens2", "ens2", "ens2"));
  const Xml near = card(1, kMi300x) + card(2, kEthernet, 32, net_device("plain")) + rdma_card(3, "dead", 1) +
                   card(5, "0207 [15b3:1021]");
  EXPECT_THAT(
      nics_of(two_sockets(kEpyc, {host_bridge(pcie_switch(32, near)), host_bridge(rdma_card(4, "far"))})),
      ElementsAre("far"));
}

TEST(Nics, OnlyAllowedOnesAreAssigned) {
  const Topology machine = load(instinct_server());
  const std::vector<int> gpus = devices_in_role(machine, Role::kGpu);
  const std::vector<int> nearest = assign_nics(machine, gpus);
  const std::vector allowed{machine.devices.at(nearest[1]).address, machine.devices.at(nearest[6]).address};
  const int near = nearest[1];
  const int far = nearest[6];
  EXPECT_THAT(assign_nics(machine, gpus, allowed), ElementsAre(near, near, near, near, far, far, far, far));
}

TEST(Nics, GpusWithAChoiceLeaveANicToThoseWithout) {
  const Xml far = host_bridge(card(1, kMi300x) + card(2, kMi300x));
  const Xml near = host_bridge(pcie_switch(32, card(3, kMi300x) + card(4, kMi300x) + rdma_card(5, "a")));
  EXPECT_THAT(nics_of(two_sockets(kEpyc, {far, near + host_bridge(rdma_card(6, "b"))})),
              ElementsAre("b", "b", "a", "a"));
}

TEST(Nics, GpusSpreadOverCardsAndThenOverPorts) {
  Xml cards;
  for (const int bus : {1, 2, 3, 4}) cards += card(bus, kMi300x);
  for (const auto& [bus, name] : {std::pair<int, std::string>{5, "a"}, {6, "b"}}) {
    cards += port(32, pci_function(bus, 0, kConnectX, 32, verbs_device(name + "0")) +
                          pci_function(bus, 1, kConnectX, 32, verbs_device(name + "1")));
  }
  EXPECT_THAT(nics_of(two_sockets(kEpyc, {host_bridge(cards), ""})), ElementsAre("a0", "b0", "a1", "b1"));
}

TEST(Nics, AMachineMayHaveNone) {
  EXPECT_THAT(assign_nics(discover(dgx2_file()), std::vector{0, 8}), ElementsAre(kNone, kNone));
}

TEST(Placement, StagingAndProxyAreOnTheGpusSocket) {
  const std::vector<std::pair<Topology, std::string>> sockets_of_gpus{
      {discover(dgx2_file()), "0000000011111111"},
      {load(instinct_server()), "00001111"},
      {load(radeon_workstation()), "0101"}};
  for (const auto& [machine, sockets] : sockets_of_gpus) {
    for (int gpu = 0; gpu < std::ssize(sockets); ++gpu) {
      const int socket = sockets[gpu] - '0';
      EXPECT_EQ(staging_node(machine, gpu), socket);
      EXPECT_EQ(proxy_cpus(machine, gpu, machine.allowed_cpus), machine.packages.at(socket).cpus);
    }
  }
}

TEST(Placement, TheProxyStaysInsideTheProcessesCpus) {
  const Topology machine = load(two_sockets(kEpyc, {"", "", "", host_bridge(card(1, kMi300x))}));
  EXPECT_THAT(proxy_cpus(machine, 0, {0, 8, 13, 14}), ElementsAre(13, 14));
  EXPECT_THAT(proxy_cpus(machine, 0, {0, 8, 9}), ElementsAre(8, 9));
  EXPECT_THAT(proxy_cpus(machine, 0, {0, 4}), ElementsAre(0, 4));
  EXPECT_THAT(proxy_cpus(machine, 0, {99}), ElementsAre(99));
}

TEST(Placement, StagingGoesToTheNearestMemoryThatCanBeUsed) {
  Topology machine = load(two_sockets(kEpyc, {"", "", "", host_bridge(card(1, kMi300x))}));
  machine.nodes[3].bytes = 0;
  EXPECT_EQ(staging_node(machine, 0), 2);
  machine.nodes[2].allowed = false;
  machine.nodes[3].distances = {32, 22, 12, 10};
  EXPECT_EQ(staging_node(machine, 0), 1);
}

TEST(Placement, NothingIsGuessedWhereTheFirmwareIsSilent) {
  const Topology machine = load(two_sockets(kEpyc, {"", ""}, "", host_bridge(card(1, kMi300x))));
  EXPECT_EQ(staging_node(machine, 0), std::nullopt);
  EXPECT_THAT(proxy_cpus(machine, 0, {1, 6}), ElementsAre(1, 6));
}

}  // namespace
}  // namespace tutti::test
