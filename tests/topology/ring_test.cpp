// The order of the GPUs in a ring.
#include "topology/ring.hpp"

#include <gmock/gmock.h>

#include <bit>
#include <numeric>
#include <random>

#include "topology/discovery.hpp"
#include "topology/machines.hpp"
#include "topology/path.hpp"

namespace tutti::test {
namespace {

using namespace topology;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;

std::vector<int> ring_of_all(const Topology& machine) {
  return ring_order(machine, devices_in_role(machine, Role::kGpu));
}

std::vector<Path> steps_round(const Topology& machine, const std::vector<int>& ring) {
  EXPECT_TRUE(std::ranges::is_permutation(ring, devices_in_role(machine, Role::kGpu)));
  std::vector<Path> steps;
  for (std::size_t i = 0; i < ring.size(); ++i)
    steps.push_back(find_path(machine, ring[i], ring[(i + 1) % ring.size()]));
  return steps;
}

std::vector<Path> steps_of(const Topology& machine) { return steps_round(machine, ring_of_all(machine)); }

TEST(Ring, KeepsTheOrderOfGpusThatAreAllLinked) {
  for (const Topology& machine : {load(instinct_server()), discover(dgx2_file())})
    EXPECT_EQ(ring_of_all(machine), devices_in_role(machine, Role::kGpu));
}

TEST(Ring, CrossesBetweenSocketsOnceEachWay) {
  EXPECT_THAT(ring_of_all(load(radeon_workstation())), ElementsAre(0, 2, 1, 3));
}

TEST(Ring, FollowsTheMachineAndNotTheRanks) {
  const Topology dgx = discover(dgx2_file());
  EXPECT_THAT(ring_order(dgx, std::vector{8, 0, 9, 1}), ElementsAre(0, 2, 1, 3));
  EXPECT_THAT(ring_order(dgx, std::vector{3, 5, 3, 5}), ElementsAre(0, 2, 1, 3));
  EXPECT_THAT(ring_order(dgx, std::vector{4, 4}), ElementsAre(0, 1));
  EXPECT_THAT(ring_order(dgx, {}), ElementsAre());
}

TEST(Ring, TakesTheDoubleLinksOfACubeMesh) {
  EXPECT_THAT(steps_of(load(cube_mesh_server())), Each(Path{PathKind::kNvlink, 1, 50}));
}

TEST(Ring, KeepsTheDiesOfACardTogetherAndToDirectLinks) {
  const std::vector<Path> steps = steps_of(load(mi250x_server()));
  EXPECT_THAT(steps, Each(Field(&Path::hops, 1)));
  EXPECT_EQ(std::ranges::count(steps, 200, &Path::rate), 4);
}

TEST(Ring, UsesEveryBridgeBetweenPairsOfCards) {
  const auto paired = [](int a, int b) { return (a ^ b) == 2 ? 100 : 0; };
  const std::vector<Path> steps = steps_of(load(linked_gpus(kV100, 16, paired)));
  EXPECT_EQ(std::ranges::count(steps, PathKind::kNvlink, &Path::kind), 8);
  EXPECT_EQ(std::ranges::count(steps, PathKind::kMachine, &Path::kind), 2);
}

TEST(Ring, FindsTheCycleInAHypercubeHoweverItIsNumbered) {
  std::mt19937 random(1);
  for (const int count : {16, 16, 16, 32, 32, 32, 64, 64, 64}) {
    std::vector<unsigned> corner(count);
    std::iota(corner.begin(), corner.end(), 0);
    std::ranges::shuffle(corner, random);
    const auto edge = [&](int a, int b) { return std::has_single_bit(corner[a] ^ corner[b]) ? 25 : 0; };
    EXPECT_THAT(steps_of(load(linked_gpus(kV100, count, edge))), Each(Field(&Path::kind, PathKind::kNvlink)))
        << count;
  }
}

TEST(Ring, HasTheWidestBottleneckOfAllRings) {
  constexpr int kGpus = 6;
  std::mt19937 random(2);
  for (int trial = 0; trial < 20; ++trial) {
    std::vector<int> rates(kGpus * kGpus);
    for (int& rate : rates) rate = 25 * static_cast<int>(1 + random() % 6);
    const Topology machine =
        load(linked_gpus(kV100, kGpus, [&](int a, int b) { return rates[a * kGpus + b]; }));
    const auto bottleneck = [&](const std::vector<int>& ring) {
      return std::ranges::min(steps_round(machine, ring), {}, &Path::rate).rate;
    };
    std::vector<int> ring = devices_in_role(machine, Role::kGpu);
    double widest = bottleneck(ring);
    while (std::next_permutation(ring.begin() + 1, ring.end())) widest = std::max(widest, bottleneck(ring));
    EXPECT_EQ(bottleneck(ring_of_all(machine)), widest);
  }
}

}  // namespace
}  // namespace tutti::test
