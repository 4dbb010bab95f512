// The kind, hops, rate and peer access of the path between two devices.
#include "topology/path.hpp"

#include <gtest/gtest.h>

#include <array>
#include <string_view>

#include "topology/discovery.hpp"
#include "topology/level.hpp"
#include "topology/machines.hpp"

namespace tutti::test {
namespace {

using namespace topology;
using enum PathKind;

constexpr std::array<std::string_view, 7> kLevelNames{"LOC", "NVL", "NVB", "PIX", "PXB", "PHB", "SYS"};

/// From GPU 0, each of the others is a step further away.
Topology ladder(Cpu cpu) {
  const Xml switches = pcie_switch(8, pcie_switch(16, card(1, kV100) + card(2, kV100)) + card(3, kV100));
  return load(two_sockets(cpu, {host_bridge(switches + card(4, kV100)) + host_bridge(card(5, kV100)),
                                host_bridge(card(6, kV100)), host_bridge(card(7, kV100, 0)), ""}));
}

TEST(Path, ClimbsThePcieTreeNoFurtherThanItMust) {
  const Topology machine = ladder(kEpyc);
  const std::vector<Path> expected{{kSelf, 0, 0},       {kPcieSwitch, 2, 32}, {kPcieSwitch, 3, 16},
                                   {kHostBridge, 4, 8}, {kNode, 5, 8},        {kPackage, 5, 8},
                                   {kMachine, 5, 8}};
  for (int gpu = 0; gpu < std::ssize(expected); ++gpu) {
    EXPECT_EQ(find_path(machine, 0, gpu), expected[gpu]);
    EXPECT_EQ(find_path(machine, gpu, 0), expected[gpu]);
  }
}

TEST(Path, HasTheLevelThatRcclWouldGiveIt) {
  const Topology machine = ladder(kEpyc);
  std::string levels;
  for (int gpu = 0; gpu <= 6; ++gpu)
    levels +=
        std::string(kLevelNames.at(static_cast<std::size_t>(level_of(find_path(machine, 0, gpu))))) + ' ';
  EXPECT_EQ(levels, "LOC PIX PXB PHB PHB SYS SYS ");
  EXPECT_EQ(level_of(find_path(discover(dgx2_file()), 0, 8)), Level::kNvl);
  EXPECT_EQ(level_of({kPartition, 1}), Level::kNvl);
  EXPECT_EQ(level_of({kXgmi, 2}), Level::kNvl);
  EXPECT_EQ(level_of({kXgmi, 3}), Level::kNvb);
}

TEST(Path, ExpectsPeerAccessAsFarAsTheCpusCarryIt) {
  for (const auto& [cpu, furthest] : {std::pair{kBroadwell, 2}, {kSapphireRapids, 5}, {kEpyc, 6}}) {
    const Topology machine = ladder(cpu);
    for (int gpu = 1; gpu <= 6; ++gpu)
      EXPECT_EQ(find_path(machine, 0, gpu).peer_access, gpu <= furthest) << cpu.model << ", GPU " << gpu;
  }
}

TEST(Path, ExpectsNoPeerAccessWhereAnEndIsUnable) {
  const Xml cards = card(1, kV100) + card(2, kRadeon) +
                    card(3, kV100, 32, info("PCIDevice", "GeForce RTX 4090")) + card(4, kEthernet) +
                    card(5, kConnectX, 32, verbs_device("mlx5_0"));
  const Topology machine = load(two_sockets(kEpyc, {host_bridge(pcie_switch(32, cards)), ""}));
  for (const int unable : {1, 2, 3}) EXPECT_FALSE(find_path(machine, 0, unable).peer_access) << unable;
  EXPECT_TRUE(find_path(machine, 0, 4).peer_access);

  const Topology radeons = load(radeon_workstation());
  EXPECT_EQ(find_path(radeons, 0, 2), (Path{kHostBridge, 2, 16, false}));
  EXPECT_EQ(find_path(radeons, 0, 3), (Path{kMachine, 3, 8, false}));
}

TEST(Path, CrossesNvswitchesWithAllOfAGpusLinks) {
  const Topology dgx = discover(dgx2_file());
  EXPECT_EQ(find_path(dgx, 0, 7), (Path{kNvswitch, 2, 150}));
  EXPECT_EQ(find_path(dgx, 0, 8), (Path{kNvswitch, 3, 150}));
}

TEST(Path, GoesThroughAThirdGpuOnXgmiButNotOnNvlink) {
  const Topology amd = load(mi250x_server());
  EXPECT_EQ(find_path(amd, 0, 1), (Path{kXgmi, 1, 200}));
  EXPECT_EQ(find_path(amd, 0, 7), (Path{kXgmi, 2, 100}));
  const Topology nvidia = load(cube_mesh_server());
  EXPECT_EQ(find_path(nvidia, 0, 4), (Path{kNvlink, 1, 50}));
  EXPECT_EQ(find_path(nvidia, 0, 5), (Path{kMachine, 3, 16, false}));
}

TEST(Path, TakesNoXgmiRouteForALink) {
  Xml cards;
  for (const int bus : {1, 2, 3}) cards += card(bus, kMi250x, 32, gpu_device(bus));
  const Xml matrices = gpu_matrix("XGMIBandwidth", {1, 2, 3}, [](int, int) { return 100'000; }) +
                       gpu_matrix("XGMIHops", {1, 2, 3}, [](int a, int b) { return std::abs(a - b); });
  EXPECT_EQ(find_path(load(two_sockets(kEpyc, {host_bridge(cards), ""}, matrices)), 0, 2),
            (Path{kXgmi, 2, 100}));
}

}  // namespace
}  // namespace tutti::test
