// Jobs of several processes across hosts.

#include "programs/mpirun.hpp"
#include "support/temporary_file.hpp"

namespace tutti::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

using AcrossProcesses = MpiTest;

/// An mpirun command line in which every `per_host` consecutive ranks count as one host.
std::string on_hosts(int processes, int per_host, const std::string& settings = "") {
  return fmt::format(R"({} env {} sh -c 'NCCL_HOSTID=$((OMPI_COMM_WORLD_RANK / {})) exec "$0" "$@"')",
                     mpirun(processes), settings, per_host);
}

void expect_right(const Outcome& outcome, std::size_t rows) {
  EXPECT_EQ(outcome.code, 0) << outcome.output;
  EXPECT_EQ(outcome.rows.size(), rows);
  EXPECT_THAT(outcome.output, HasSubstr("Out of bounds values : 0 OK"));
}

TEST_F(AcrossProcesses, EveryProgramIsRightOnUnevenHosts) {
  for (const char* name : {"all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce", "gather",
                           "scatter", "alltoall", "alltoallv", "sendrecv"}) {
    expect_right(run(on_hosts(3, 2), fmt::format("{}_perf", name), "-b 1K -e 4M -f 64 -n 2 -w 1"), 3);
  }
}

TEST_F(AcrossProcesses, SixtyFourRanksComplete) {
  if (harness::kOnGpu) GTEST_SKIP() << "needs the host back end";
  const Outcome outcome = run(on_hosts(64, 8, "TUTTI_TIMEOUT=200 NCCL_DEBUG=INFO"), "all_reduce_perf",
                              "-b 64 -e 4M -f 256 -n 1 -w 0");
  expect_right(outcome, 3);
  // The measured speed of the fabric decides between the variants for large calls.
  EXPECT_THAT(outcome.output, AllOf(HasSubstr("rank 63 of 64"), HasSubstr("takes tree"),
                                    ::testing::ContainsRegex("takes (hierarchical|double-tree)")));
}

TEST_F(AcrossProcesses, InitSaysWhatItTriedWhenNoTransportWorks) {
  const auto failure_with = [](const std::string& settings) {
    const Outcome outcome = run(on_hosts(2, 1, settings), "all_reduce_perf", "-b 8 -e 8");
    EXPECT_NE(outcome.code, 0);
    return outcome.output;
  };
  EXPECT_THAT(failure_with("FI_PROVIDER=nosuch"), HasSubstr("from FI_PROVIDER=nosuch, it offered nothing"));
  EXPECT_THAT(failure_with("NCCL_SOCKET_IFNAME=nosuch"), HasSubstr("allows none of the running interfaces"));
}

TEST_F(AcrossProcesses, WithoutLibfabricTheHostsOfOneMachineShareMemory) {
  const TemporaryFile broken("libfabric.so.1", std::string(100, 'x'));
  const Outcome outcome =
      run(on_hosts(2, 1, "OMPI_MCA_mtl=^ofi NCCL_DEBUG=INFO LD_LIBRARY_PATH=" + broken.folder),
          "all_reduce_perf", "-b 8 -e 8");
  expect_right(outcome, 1);
  EXPECT_THAT(outcome.output, AllOf(HasSubstr("cannot load libfabric"), HasSubstr("; shared memory; ")));
}

TEST_F(AcrossProcesses, AFlakyFabricIsToleratedAndALostWriteIsAnError) {
  // Open MPI must not load the libfabric wrapper for its own use.
  const std::string flaky = "OMPI_MCA_mtl=^ofi FI_PROVIDER=tcp LD_LIBRARY_PATH=" + built("lib/flaky");
  const Outcome awkward = run(on_hosts(2, 1, flaky), "all_reduce_perf", "-b 8 -e 8 -n 100");
  expect_right(awkward, 1);
  EXPECT_THAT(awkward.output,
              ::testing::ContainsRegex("[1-9][0-9]* refused, [1-9][0-9]* completions delayed"));

  const Outcome lossy = run(on_hosts(2, 1, flaky + " FLAKY_FABRIC_LOSES=1"), "all_reduce_perf", "-b 8 -e 8");
  EXPECT_NE(lossy.code, 0);
  EXPECT_THAT(lossy.output, HasSubstr("the fabric cannot reach rank"));
}

}  // namespace
}  // namespace tutti::test
