// The perf programs, run as users run them. Under mpirun they also cover ranks that are processes.

#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "programs/mpirun.hpp"
#include "support/temporary_file.hpp"

namespace tutti::test {
namespace {

using ::testing::HasSubstr;

Outcome all_reduce(const std::string& flags) { return run("", "all_reduce_perf", flags); }

::testing::AssertionResult is_clean(const Outcome& outcome, std::size_t rows) {
  const bool checked =
      std::ranges::all_of(outcome.rows, [](const Row& row) { return row.size() >= 9 && row[8] == "0"; });
  if (outcome.code == 0 && outcome.rows.size() == rows && checked) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << "exit code " << outcome.code << ", " << outcome.rows.size() << " rows:\n"
         << outcome.output;
}

/// A copy of the library, which has its own state when it is loaded with --vs.
struct CopyOfTutti : TemporaryFile {
  CopyOfTutti() : TemporaryFile("libpeer.so") {
    std::filesystem::copy_file(built("lib/libtutti.so"), path,
                               std::filesystem::copy_options::overwrite_existing);
  }
};

using PerfPrograms = DeviceTest;

using UnderMpi = MpiTest;

TEST_F(UnderMpi, BatchPerfChecksBothPaths) {
  const Outcome outcome = run(mpirun(3), "batch_perf", "--calls 5 -n 2 --trials 1");
  EXPECT_EQ(outcome.code, 0) << outcome.output;
  ASSERT_EQ(outcome.rows.size(), 2U);
  for (const Row& row : outcome.rows) EXPECT_EQ(row.at(2), "0");
}

TEST_F(UnderMpi, QuantizedPerfChecksEverySize) {
  const Outcome outcome = run(mpirun(3), "quantized_perf", "-b 1001 -e 256K -f 16 -d Half -n 1 --trials 1");
  EXPECT_EQ(outcome.code, 0) << outcome.output;
  ASSERT_EQ(outcome.rows.size(), 3U);
  for (const Row& row : outcome.rows) EXPECT_EQ(row.back(), "0");
}

TEST_F(UnderMpi, RmsNormPerfChecksEveryShape) {
  const Outcome outcome = run(mpirun(3), "rms_norm_perf", "--tokens 1,40 --widths 256,8448 -n 1 --trials 1");
  EXPECT_EQ(outcome.code, 0) << outcome.output;
  ASSERT_EQ(outcome.rows.size(), 4U);
  for (const Row& row : outcome.rows) EXPECT_EQ(row.back(), "0");
}

TEST_F(UnderMpi, EveryProgramIsRightOnThreeProcesses) {
  for (const std::string_view name : harness::kPatternNames) {
    const std::string flags =
        fmt::format("-b 8 -e 2M -f 8 -n 2 -w 1 {}", harness::kOnGpu ? "" : "--vs mpi --trials 1");
    EXPECT_TRUE(is_clean(run(mpirun(3), fmt::format("{}_perf", name), flags), 7));
  }
}

TEST_F(UnderMpi, ProcessesThreadsAndGroupsMix) {
  const std::string flags = "-t 2 -g 2 -b 1K -e 64K -f 64 -n 2 -w 0 -m 2";
  EXPECT_TRUE(is_clean(run(mpirun(2), "all_reduce_perf", flags), 2));
  EXPECT_TRUE(is_clean(run("env NCCL_P2P_DISABLE=1 " + mpirun(2), "alltoall_perf", flags), 2));
}

TEST_F(UnderMpi, RegisteredBuffersSkipStaging) {
  for (const char* flags : {"-R 1", "-R 2 -g 2"}) {
    const Outcome outcome = run("env NCCL_DEBUG=INFO " + mpirun(2), "all_reduce_perf",
                                fmt::format("-b 4M -e 4M -n 2 -w 0 {}", flags));
    EXPECT_EQ(outcome.code, 0) << outcome.output;
    EXPECT_THAT(outcome.output, HasSubstr("takes zero-copy"));
  }
}

TEST_F(UnderMpi, APeerRegistersItsOwnBuffersOnlyWhenAsked) {
  const CopyOfTutti peer;
  const auto output_with = [&](const char* flags) {
    const Outcome outcome =
        run("env NCCL_DEBUG=INFO " + mpirun(2), "all_reduce_perf",
            fmt::format("-b 4M -e 4M -n 1 -w 0 --trials 1 --vs '{}' {}", peer.path, flags));
    EXPECT_EQ(outcome.code, 0) << outcome.output;
    return outcome.output;
  };
  const auto stages = ::testing::ContainsRegex("count 1048576[^\n]* takes [^z]");
  EXPECT_THAT(output_with("-R 2"), ::testing::AllOf(stages, HasSubstr("unfair")));
  EXPECT_THAT(output_with("-R 2 --vs-registered"), ::testing::Not(stages));
}

TEST_F(UnderMpi, APeerCanHaveSettingsOfItsOwn) {
  const CopyOfTutti peer;
  const Outcome outcome =
      run("env NCCL_DEBUG=INFO " + mpirun(2), "all_reduce_perf",
          fmt::format("-b 4M -e 4M -n 1 -w 0 --trials 1 --vs '{}' --vs-env TUTTI_ALGO=ring --vs-env A=",
                      peer.path));
  EXPECT_EQ(outcome.code, 0) << outcome.output;
  EXPECT_THAT(outcome.output, HasSubstr("Peer's settings: TUTTI_ALGO=ring A=\n"));
  for (const char* variant : {"ring", "[a-z]+-shot"})
    EXPECT_THAT(outcome.output,
                ::testing::ContainsRegex(fmt::format("count 1048576[^\n]* takes {}", variant)));
}

TEST_F(PerfPrograms, CopiesAreTimedButNotChecked) {
  for (const std::string_view name : harness::kPatternNames) {
    for (const std::string peer : {"copy", "pcie"}) {
      const Outcome outcome =
          run("", fmt::format("{}_perf", name), "-t 3 -b 96K -e 96K -n 2 --trials 1 --vs " + peer);
      ASSERT_TRUE(is_clean(outcome, 1));
      EXPECT_GT(std::stod(outcome.rows[0].at(13)), 0);
      EXPECT_EQ(outcome.rows[0].at(14), "N/A");
    }
  }
}

TEST_F(UnderMpi, TheTestsThatNeedProcessesPass) {
  const Outcome outcome = run(mpirun(3), "mpi_tests", "");
  EXPECT_EQ(outcome.code, 0) << outcome.output;
}

TEST_F(PerfPrograms, PrintTheColumnsOfRcclTests) {
  const Outcome outcome =
      run("", "all_gather_perf", "-t 4 -b 1M -e 3M -i 1M -d half -p 1 -z 1 -a 3 -R 0 -Y coarse");
  ASSERT_TRUE(is_clean(outcome, 3));
  EXPECT_THAT(
      outcome.output,
      HasSubstr(
          "#       size         count      type   redop    root     time   algbw   busbw #wrong     time"));
  EXPECT_THAT(outcome.output, HasSubstr("# Out of bounds values : 0 OK\n# Avg bus bandwidth    : "));
  const Row& row = outcome.rows[1];
  ASSERT_EQ(row.size(), 13);
  EXPECT_THAT(Row(row.begin(), row.begin() + 5),
              ::testing::ElementsAre("2097152", "262144", "half", "none", "-1"));
  const double bandwidth = 2097.152 / std::stod(row[5]);
  EXPECT_NEAR(std::stod(row[6]), bandwidth, 0.01 + bandwidth / 100);
  EXPECT_NEAR(std::stod(row[7]), bandwidth * 3 / 4, 0.01 + bandwidth / 100);
}

TEST_F(PerfPrograms, SweepTypesOperatorsAndRoots) {
  EXPECT_TRUE(is_clean(all_reduce("-t 3 -b 100000 -e 100000 -n 1 -w 0 -d all -o all"), std::size_t{12} * 6));
  EXPECT_TRUE(
      is_clean(run("", "reduce_perf", "--ngpus 3 --minbytes=4k --maxbytes 4KiB -r all -O 0 -G 2 -y 0"), 3));
}

TEST_F(PerfPrograms, AWrongResultFailsTheRun) {
  const std::string faulty = built("lib/libfaulty.so");
  const Outcome own = run(fmt::format("env LD_PRELOAD='{}'", faulty), "all_reduce_perf", "-t 2 -b 1M -e 1M");
  EXPECT_EQ(own.code, 1);
  EXPECT_THAT(own.output, HasSubstr("# Out of bounds values : 4 FAILED"));

  const Outcome peer = all_reduce(fmt::format("-t 2 -b 1K -e 1K --vs '{}'", faulty));
  EXPECT_EQ(peer.code, 1);
  ASSERT_EQ(peer.rows.size(), 1) << peer.output;
  EXPECT_EQ(peer.rows[0].at(8), "0");
  EXPECT_EQ(peer.rows[0].at(14), "2");
}

TEST_F(PerfPrograms, AWritePastTheOutputFailsTheRun) {
  const Outcome outcome = run(fmt::format("env LD_PRELOAD='{}'", built("lib/liboverrunning.so")),
                              "all_reduce_perf", "-t 2 -b 144K -e 144K");
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.output, HasSubstr("# Out of bounds values : 4 FAILED"));
}

TEST_F(PerfPrograms, TheWatchdogNamesTheLibraryThatHangs) {
  const std::string flags = fmt::format("-t 2 --watchdog 3 --vs '{}'", built("lib/libhanging.so"));
  EXPECT_TRUE(is_clean(all_reduce(flags + " -b 8 -e 8"), 1));
  for (const auto& [bytes, step] : {std::pair(4000, "a call of 4000 bytes in"), {2000, "the teardown of"}}) {
    const Outcome outcome = all_reduce(fmt::format("{0} -b {1} -e {1}", flags, bytes));
    EXPECT_EQ(outcome.code, 1);
    EXPECT_THAT(outcome.output, HasSubstr(fmt::format("{} {}", step, built("lib/libhanging.so"))));
    EXPECT_THAT(outcome.output, HasSubstr("has not finished within 3 s"));
  }
}

TEST_F(PerfPrograms, WriteJsonWithTheRatioToAPeer) {
  const std::string path = fmt::format("{}tutti-perf-{}.json", ::testing::TempDir(), getpid());
  ASSERT_TRUE(is_clean(
      all_reduce(fmt::format("-t 2 -b 8 -e 32 -f 2 -J '{}' --vs '{}'", path, built("lib/libtutti.so"))), 3));
  const auto report = nlohmann::json::parse(std::ifstream(path));
  std::filesystem::remove(path);
  EXPECT_EQ(report["format"], "tutti-perf");
  EXPECT_EQ(report["version"], 1);
  EXPECT_EQ(report["ranks"].size(), 2);
  const auto& cell = report["rows"].at(2)["in_place"];
  EXPECT_EQ(report["rows"][2]["bytes"], 32);
  EXPECT_EQ(cell["peer"]["wrong"], 0);
  EXPECT_DOUBLE_EQ(cell["ratio"], cell["peer"]["time_us"].get<double>() / cell["time_us"].get<double>());
}

TEST_F(PerfPrograms, WriteTheRecordsOfRcclTests) {
  const TemporaryFile file("r.json");
  for (const char* flags : {"-Z json -x", "-Z json -X", "--output_format json --output_file"}) {
    ASSERT_TRUE(
        is_clean(all_reduce(fmt::format("-t 2 -b 1024 -e 2K -f 2 -N 2 {} '{}'", flags, file.path)), 4));
    auto records = nlohmann::json::parse(file.read());
    ASSERT_EQ(records.size(), 8);
    for (const char* measured : {"time", "algBw", "busBw"}) {
      EXPECT_GT(records[7][measured], 0);
      records[7].erase(measured);
    }
    EXPECT_EQ(records[7],
              nlohmann::json::parse(R"({"numCycle": 1, "name": "AllReduce", "nodes": 1, "ranks": 1,
        "ranksPerNode": 1, "gpusPerRank": 2, "size": 2048, "type": "float", "redop": "sum", "inPlace": 1,
        "wrong": "0"})"));
  }
  ASSERT_TRUE(is_clean(all_reduce(fmt::format("-b 8 -e 8 -Z csv -X '{}'", file.path)), 1));
  EXPECT_THAT(file.read(), HasSubstr("busbw,#wrong\n0,\"AllReduce\",1,1,1,1,8,\"float\",\"sum\",0,"));
}

TEST_F(PerfPrograms, TakeTheOtherFlagsAndVariablesOfBothSuites) {
  const std::string flags = "-t 2 -b 1K -e 1K -z 2 -x 1 -S 1 -M 1 -A 1 -U f,f -u 1 -I 1 -K 2 -V 8 -D 0 -H 0";
  const Outcome outcome = run("env NCCL_TESTS_DEVICE=0 NCCL_TESTS_MIN_BW=0", "all_reduce_perf", flags);
  EXPECT_TRUE(is_clean(outcome, 1));
  EXPECT_THAT(outcome.output, HasSubstr("-x has no effect"));
  const Outcome slow = run("env NCCL_TESTS_MIN_BW=1e9", "all_reduce_perf", flags);
  EXPECT_EQ(slow.code, 1);
  EXPECT_THAT(slow.output, ::testing::ContainsRegex("bus bandwidth[^\n]* FAILED"));
  for (const char* split : {"SPLIT='MOD 0'", "SPLIT=XOR1", "SPLIT_MASK=0xZ"})
    EXPECT_EQ(run(fmt::format("env NCCL_TESTS_{}", split), "all_reduce_perf", flags).code, 2) << split;
}

TEST_F(UnderMpi, ASplitTimesGroups) {
  // The count is the first group's: 96 floats over its ranks.
  for (const auto& [split, count, last] : {std::tuple{"SPLIT_MASK=0x1", "48", "Rank  3 Group  1"},
                                           {"SPLIT='div 0b11'", "32", "Rank  2 Group  0"}}) {
    const Outcome outcome = run(fmt::format("env NCCL_TESTS_{} {}", split, mpirun(4)), "all_gather_perf",
                                "-b 384 -e 384 -n 2 -w 0");
    ASSERT_TRUE(is_clean(outcome, 1));
    EXPECT_EQ(outcome.rows[0].at(1), count);
    EXPECT_THAT(outcome.output, HasSubstr(last));
  }
}

TEST_F(PerfPrograms, BadCommandLinesAreExplained) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"-b 8Q", "not a size"},
      {"-d quad", "bfloat16"},
      {"-b 64M", "greater than the last"},
      {"-n 0", "--iters"},
      {"-D 1", "only 0"},
      {"-Z xml", "json, csv"},
      {"--vs /no/such.so", "cannot load"},
      {"-J /no/such/file", "cannot write"},
      {"--vs libm.so.6", "has no nccl"},
      {"--vs-registered -R 1", "and --vs LIB.so"},
      {"--vs-env A=1", "needs --vs LIB.so"},
      {"--vs libm.so.6 --vs-env A", "NAME=VALUE"},
      {"--vs pcie -G 1", "cannot be combined with -G"},
      {"--vs mpi", "--vs mpi"}};
  for (const auto& [flags, phrase] : cases) {
    const Outcome outcome = all_reduce(flags);
    EXPECT_THAT(outcome.code, ::testing::AnyOf(1, 2)) << flags;
    EXPECT_THAT(outcome.output, HasSubstr(phrase));
  }
}

}  // namespace
}  // namespace tutti::test
