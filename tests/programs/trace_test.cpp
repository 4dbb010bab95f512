// `tutti trace`, and the ranges that profilers see.

#include <list>

#include "programs/shell.hpp"
#include "support/temporary_file.hpp"
#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using ::testing::HasSubstr;

/// A rank's file as version 1 is written, and as a killed process leaves it. It must open in every later
/// release.
std::string trace_one(int rank, double waiting) {
  return fmt::format(R"json([
{{"ph":"M","name":"tutti","pid":{0},"args":{{"format":"tutti-trace","version":1,"tutti":"0.1.0","communicator":"00000000000000ab","name":"tp","rank":{0},"ranks":3,"host":"h","device":"d"}}}},
{{"ph":"M","name":"process_name","pid":{0},"args":{{"name":"rank {0}"}}}},
{{"ph":"X","name":"AllReduce","pid":{0},"tid":{0},"ts":5.000,"dur":100.000,"args":{{"number":1,"call":"AllReduce(count 1, float, sum)","variant":"one-shot-word","calls":1,"bytes":4,"queued_us":null,"waiting_us":{1},"moving_us":{2}}}}},
{{"ph":"i","name":"lost","pid":{0},"tid":{0},"ts":105.000,"args":{{"launches":4}}}},
{{"ph":"X","name":"AllRed)json",
                     rank, waiting, 100 - waiting);
}

Outcome trace_of(const std::vector<std::string>& contents) {
  std::list<TemporaryFile> files;
  std::string words = "trace";
  for (const std::string& text : contents)
    words += fmt::format(" '{}'", files.emplace_back(std::to_string(files.size()), text).path);
  return run("", "tutti", words);
}

TEST(TraceCommand, ReadsVersionOneAndBlamesOnlyARankThatStandsOut) {
  const Outcome late = trace_of({trace_one(0, 90), trace_one(1, 2), trace_one(2, 94)});
  EXPECT_EQ(late.code, 0);
  for (const char* phrase : {"communicator tp: 1 collectives on 3 ranks", "12 launches came too fast",
                             "rank 1: it kept the others waiting for 90%"}) {
    EXPECT_THAT(late.output, HasSubstr(phrase));
  }
  EXPECT_THAT(trace_of({trace_one(0, 3), trace_one(1, 2), trace_one(2, 4)}).output,
              HasSubstr("No rank stands out"));
  EXPECT_THAT(trace_of({trace_one(0, 3), trace_one(0, 3)}).output, HasSubstr("2 ranks have no trace"));
}

TEST(TraceCommand, ReadsWhatTheFirstReleaseWrote) {
  const Outcome outcome = run("", "tutti", "trace '" TUTTI_SOURCE_DIR "/tests/release_0.1.0/traces'");
  EXPECT_EQ(outcome.code, 0);
  EXPECT_THAT(outcome.output, HasSubstr("9 collectives on 2 ranks in 69.587 ms"));
  const std::vector<Row> expected{{"0", "9", "0.007", "4.095", "9", "1.010"},
                                  {"1", "9", "1.017", "2.838", "0", "0.000"}};
  EXPECT_THAT(outcome.rows, ::testing::IsSupersetOf(expected));
}

TEST(TraceCommand, NamesWhatItCannotRead) {
  std::string later = trace_one(0, 1);
  later.replace(later.find("\"version\":1"), 11, "\"version\":2");
  const std::vector<std::pair<std::string, std::string>> cases{
      {later, "its version is 2"},
      {trace_one(0, 1) + "\n]\n", ":6 is not of a Tutti trace"},
      {std::string(1 << 20, '['), "the line is too long"},
      {"", "holds no Tutti trace"}};
  for (const auto& [text, phrase] : cases) {
    const Outcome outcome = trace_of({text});
    EXPECT_EQ(outcome.code, 1);
    EXPECT_THAT(outcome.output, HasSubstr(phrase));
  }
}

using Tracing = DeviceTest;

TEST_F(Tracing, AProfilerSeesARangeForEachCallAndLaunch) {
  const std::string setting = TUTTI_BACKEND_NVIDIA ? "NVTX_INJECTION64_PATH" : "LD_PRELOAD";
  for (const auto& [program, flags, ranges] :
       {std::array{"all_reduce_perf", "", "<AllReduce(count 2, float, sum) one-shot-"},
        std::array{"all_reduce_perf", "", "<ncclAllReduce"},
        std::array{"all_reduce_perf", "-m 3", "<AllReduce(count 2, float, sum) and 2 more, fused"},
        std::array{"sendrecv_perf", "", "<SendRecv(2 messages, "}}) {
    const Outcome outcome = run(fmt::format("env {}='{}'", setting, built("lib/libprofiler.so")), program,
                                fmt::format("-t 2 -b 8 -e 8 -n 1 -w 0 {}", flags));
    EXPECT_EQ(outcome.code, 0);
    EXPECT_THAT(outcome.output, HasSubstr(ranges));
  }
}

}  // namespace
}  // namespace tutti::test
