// tutti topo and tutti plan.

#include <gmock/gmock.h>

#include "programs/shell.hpp"
#include "support/temporary_file.hpp"
#include "topology/machines.hpp"

namespace tutti::test {
namespace {

using ::testing::ContainsRegex;

Outcome topo(const std::string& file, const std::string& flags = "") {
  return run(fmt::format("env TUTTI_TOPOLOGY_FILE='{}'", file), "tutti", "topo " + flags);
}

void expect_lines(const Outcome& outcome, int code, std::initializer_list<const char*> patterns) {
  EXPECT_EQ(outcome.code, code);
  for (const char* pattern : patterns) EXPECT_THAT(outcome.output, ContainsRegex(pattern));
}

TEST(TopoCommand, ShowsThisMachine) {
  expect_lines(topo(""), 0, {"^this machine", "NUMA node [0-9]+ +[0-9]+ GiB"});
}

TEST(TopoCommand, ShowsTheMachineTheChoicesAndThePaths) {
  expect_lines(
      topo(TemporaryFile("radeons.xml", radeon_workstation()).path), 0,
      {"NUMA node 1 +64 GiB, CPUs 4-7\n +host bridge [^\n]*\n +GPU 1 +16.0 GB/s +0000:20:00.0, AMD\n",
       "\n3 +3 +1 +4-7 +ens2 +same host bridge, 2 hops, 8.0 GB/s, no peer access\n",
       "Ring of ranks: 0 2 1 3\n", "\n0 +\\. +D +B +C\n",
       "\nC +across packages, 3 hops, 8.0 GB/s, no peer access\n", "No xGMI or NVLink is known"});
}

TEST(TopoCommand, PutsRanksOnTheGpusThatAreNamed) {
  expect_lines(topo(dgx2_file(), "--gpus 9,0,9"), 0,
               {"\n0 +9 +1 +24-25 +none", "Ring of ranks: 0 2 1\n", "\n0 +\\. +B +A\n", "\nA +same device\n",
                "\nB +NVSwitch, 3 hops, 150 GB/s, peer access\n"});
}

TEST(TopoCommand, DrawsTheRingAndTheLinks) {
  expect_lines(topo(dgx2_file(), "--format dot"), 0,
               {"^digraph", "gpu15 -> gpu0 ", "gpu15 -> hub .label=\"150 GB/s\"",
                "rank 8: NIC none, node 1, CPUs 24-25"});
  expect_lines(topo(TemporaryFile("a\"b.xml", instinct_server()).path, "--format dot"), 0,
               {R"(a\\"b.xml)", "64.0 GB/s between each two GPUs"});
  expect_lines(topo(TemporaryFile("mi250x.xml", mi250x_server()).path, "--format dot"), 0,
               {"GPUs 0 and 6..xGMI, 100 GB/s", "gpu6 -> link0_6"});
}

TEST(TopoCommand, ShowsPartitionsAndTheLinksThatTheyShare) {
  const FakeMachine fake(instinct_gpus(2), xgmi_mesh, instinct_server(0));
  expect_lines(topo(""), 0,
               {"GPU 15 [^\n]* 0000:80:00.1, MI300X, partition 1\n", "\n0 +\\. +A +B +B ",
                "\nA +same GPU, 1 hop, 819 GB/s, peer access\nB +xGMI, 1 hop, 64.0 GB/s, peer access\n"});
  expect_lines(topo("", "--format dot"), 0, {"xGMI..64.0 GB/s between each two GPUs", "gpu14 -> hub"});
}

TEST(TopoCommand, PutsNoRankOnAGpuThatKfdHides) {
  const FakeMachine fake(instinct_gpus(), xgmi_mesh, instinct_server(0));
  for (const int gpu : {0, 1, 2, 3, 4}) fake.deny(gpu);
  expect_lines(topo(""), 0, {"GPU 4 [^\n]* not shown by KFD\n", "\n0 +5 +1 ", "Ring of ranks: 0 1 2\n"});
}

TEST(TopoCommand, RefusesWhatItCannotShow) {
  expect_lines(topo("/no/such.xml"), 1, {"^tutti: cannot read the topology file /no/such.xml"});
  expect_lines(topo(dgx2_file(), "--gpus 0,16"), 1, {"no GPU 16[^\n]*has 16"});
  for (const char* flags : {"--gpus x", "--gpus", "--format png"})
    EXPECT_EQ(topo(dgx2_file(), flags).code, 2) << flags;
}

Outcome plan(const std::string& file, const std::string& flags) {
  return run(fmt::format("env TUTTI_TOPOLOGY_FILE='{}'", file), "tutti", "plan " + flags);
}

TEST(PlanCommand, OnADgx2EachGpuHasOnePortToAllOthers) {
  expect_lines(plan(dgx2_file(), "all-reduce 1K"), 0,
               {"120 GB/s for each rank", "one-shot-word [^\n]* chosen"});
  expect_lines(plan(dgx2_file(), "all-reduce 256M"), 0,
               {"two-shot-bulk [^\n]* 32 MiB +480 MiB +- +chosen", "\nring "});
  expect_lines(plan(dgx2_file(), "all-reduce 1K --hosts 256"), 0,
               {"4096 ranks on 256 hosts", "tree [^\n]* chosen"});
  expect_lines(plan(dgx2_file(), "AllReduce 1G --hosts 4"), 0, {"hierarchical [^\n]* 96 MiB +chosen"});
}

TEST(PlanCommand, AMeshOfXgmiUsesAllItsLinksAndNoRing) {
  const TemporaryFile file("instinct.xml", instinct_server());
  expect_lines(plan(file.path, "all_reduce 1K"), 0,
               {"gpu-links, [0-9.]+ GB/s for each pair", "one-shot-word [^\n]* chosen"});
  expect_lines(plan(file.path, "all-reduce 256M"), 0, {"two-shot-bulk [^\n]* 64 MiB +448 MiB +- +chosen"});
  expect_lines(plan(file.path, "all-gather 256M"), 0, {"one-shot-bulk [^\n]* chosen"});
  expect_lines(plan(file.path, "broadcast 256M"), 0, {"two-shot-bulk [^\n]* chosen"});
}

TEST(PlanCommand, AnMi300xServerIsPlannedAsXgmiWithoutRsmi) {
  const FakeMachine fake(instinct_gpus(), xgmi_mesh, instinct_server(0));
  expect_lines(
      plan("", "all-reduce 256M"), 0,
      {"among 8 ranks", "gpu-links, 51.2 GB/s for each pair", "two-shot-bulk +[0-9.]+ +64 [^\n]* chosen"});
}

TEST(PlanCommand, InCpxModeSixtyFourPairsShareEachLink) {
  const FakeMachine fake(instinct_gpus(8), xgmi_mesh, instinct_server(0));
  expect_lines(plan("", "all-reduce 256M"), 0, {"among 64 ranks", "gpu-links, 0.8 GB/s for each pair"});
}

TEST(PlanCommand, RadeonsWithoutPeerAccessStageAndSendAsLittleAsTheyCan) {
  const TemporaryFile file("radeons.xml", radeon_workstation());
  expect_lines(plan(file.path, "all-reduce 1K"), 0,
               {"host-staged, [^\n]* ring 0 2 [13] [13]", "one-shot-word [^\n]* chosen"});
  expect_lines(plan(file.path, "all-reduce 256M"), 0, {"two-shot-bulk [^\n]* 384 MiB +- +chosen"});
  expect_lines(plan(file.path, "broadcast 256M"), 0, {"ring [^\n]* 256 MiB +- +chosen"});
}

TEST(PlanCommand, WhereOnlyNeighboursAreLinkedTheRingGathersButDoesNotReduce) {
  const TemporaryFile file("circle.xml", linked_gpus(kMi250x, 8, [](int a, int b) {
                             return (a - b + 8) % 8 == 1 || (b - a + 8) % 8 == 1 ? 50 : 0;
                           }));
  expect_lines(plan(file.path, "all-gather 256M"), 0, {"ring [^\n]* chosen"});
  expect_lines(plan(file.path, "all-reduce 256M"), 0, {"ring [^\n]* passed over: it rounds"});
}

TEST(PlanCommand, SaysWhatIsWrong) {
  expect_lines(plan(dgx2_file(), "all-sum 1K"), 1, {"no operation all-sum; there are AllReduce"});
  expect_lines(plan(dgx2_file(), "reduce 1K --hosts 600"), 1, {"at most 8192 ranks"});
  expect_lines(plan(dgx2_file(), "reduce 0"), 2, {"SIZE"});
  expect_lines(plan(dgx2_file(), "reduce 1K --cpu-ranks 3"), 0, {"cpu-memory"});
}

}  // namespace
}  // namespace tutti::test
