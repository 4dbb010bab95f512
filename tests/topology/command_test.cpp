// tutti topo.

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

TEST(TopoCommand, RefusesWhatItCannotShow) {
  expect_lines(topo("/no/such.xml"), 1, {"^tutti: cannot read the topology file /no/such.xml"});
  expect_lines(topo(dgx2_file(), "--gpus 0,16"), 1, {"no GPU 16[^\n]*has 16"});
  for (const char* flags : {"--gpus x", "--gpus", "--format png"})
    EXPECT_EQ(topo(dgx2_file(), flags).code, 2) << flags;
}

}  // namespace
}  // namespace tutti::test
