// What a tuning file does to a communicator, and what the stack settings do to a GPU.

#include <fmt/core.h>

#include <thread>
#include <unordered_map>

#include "support/temporary_file.hpp"
#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class TuningFiles : public DeviceTest {
 protected:
  /// A tuning file for two ranks on this machine, with one rule: all-reduces of 400 to 799 bytes.
  static std::string file_with(const std::string& variant, const std::string& device = "") {
    std::unordered_map<std::string, std::string> dump;
    EXPECT_OK(ncclCommDump(TestComm(2).comm(0), dump));
    return fmt::format(R"({{"format": "tutti-tuning", "version": 1, "device": {}, "sections": [
        {{"ranks": 2, "medium": {}, "channels": {}, "rules": [{{"collective": "AllReduce", "min_bytes": 400,
          "max_bytes": 799, "variant": "{}", "blocks": 1, "lanes": 128}}]}}]}})",
                       device.empty() ? dump["deviceName"] : device, dump["medium"], dump["channels"],
                       variant);
  }

  static std::string log_of(const std::string& contents, std::size_t count, int ranks = 2) {
    const TemporaryFile file("tuning.json", contents);
    const ScopedSetting tuning("TUTTI_TUNING_FILE", file.path);
    const ScopedSetting debug("NCCL_DEBUG", "INFO");
    return output_of([&] { EXPECT_TRUE(TestComm(ranks).run({{.count = count, .ranks = ranks}})); });
  }
};

TEST_F(TuningFiles, ApplyOnlyWhereTheyWereMeasured) {
  SKIP_ACROSS_HOSTS();
  const std::string contents = file_with("two-shot-bulk");
  EXPECT_THAT(log_of(contents, 100), ::testing::ContainsRegex("takes two-shot-bulk: 1 blocks[^\n]*as tuned"));
  EXPECT_THAT(log_of(contents, 99), Not(HasSubstr("as tuned")));
  EXPECT_THAT(log_of(contents, 200), Not(HasSubstr("as tuned")));
  EXPECT_THAT(log_of(contents, 100, 3), HasSubstr("has 0 rules for 3 ranks"));
  EXPECT_THAT(log_of(file_with("ring"), 100), Not(HasSubstr("as tuned"))) << "that would change the bits";
  const ScopedSetting forced("TUTTI_ALGO", "one-shot-packet");
  EXPECT_THAT(log_of(contents, 100), HasSubstr("takes one-shot-packet"));
}

TEST_F(TuningFiles, ApplyAcrossHostsIfTheyWereMeasuredThere) {
  const auto log_with = [](const std::string& contents, const char* hosts) {
    const TemporaryFile file("tuning.json", contents);
    const ScopedSetting tuning("TUTTI_TUNING_FILE", file.path);
    const ScopedSetting debug("NCCL_DEBUG", "INFO");
    return output_of([&] { EXPECT_TRUE(TestComm(4, hosts).run({{.count = 100, .ranks = 4}})); });
  };
  std::unordered_map<std::string, std::string> dump;
  ASSERT_OK(ncclCommDump(TestComm(4, "ab").comm(0), dump));
  const auto contents = [&](int version, const std::string& fabric) {
    return fmt::format(R"({{"format": "tutti-tuning", "version": {}, "device": {}, "sections": [
        {{"ranks": 4, "medium": {}, "channels": {}, {} "rules": [{{"collective": "AllReduce", "min_bytes": 400,
          "max_bytes": 799, "variant": "double-tree", "blocks": 1, "lanes": 128}}]}}]}})",
                       version, dump["deviceName"], dump["medium"], dump["channels"], fabric);
  };
  const std::string two_hosts =
      contents(2, fmt::format(R"("hosts": 2, "rails": 2, "network": {},)", dump["network"]));
  EXPECT_THAT(log_with(two_hosts, "ab"),
              ::testing::ContainsRegex("takes double-tree: 1 blocks[^\n]*as tuned"));
  EXPECT_THAT(log_with(two_hosts, "abaa"),
              ::testing::ContainsRegex("has 0 rules for 4 ranks[^\n]*on 2 hosts with 1 rails"));
  EXPECT_THAT(log_with(contents(1, ""), "ab"), HasSubstr("has 0 rules for 4 ranks"));
  const ScopedSetting reproducible("TUTTI_REPRODUCIBLE", "1");
  EXPECT_THAT(log_with(two_hosts, "ab"), HasSubstr("takes all-pairs"));
}

TEST_F(TuningFiles, OfAnotherMachineAreIgnoredWithAWarning) {
  SKIP_ACROSS_HOSTS();
  const std::string log = log_of(file_with("two-shot-bulk", R"("Abacus")"), 100);
  EXPECT_THAT(log, HasSubstr("WARN TUTTI_TUNING_FILE is ignored: it is for another machine, with Abacus"));
  EXPECT_THAT(log, Not(HasSubstr("as tuned")));
}

TEST_F(TuningFiles, ThatAreDamagedOrDifferFailInitOnAllRanks) {
  const std::string whole = file_with("two-shot-bulk");
  const TemporaryFile good("good.json", whole);
  const TemporaryFile cut("cut.json", whole.substr(0, 100));
  const TemporaryFile other("other.json", file_with("one-shot-bulk"));
  const std::vector<std::pair<std::string, std::string>> cases{
      {cut.path, "cut.json is of no use: it is not JSON"},
      {good.path + "x", "No such file"},
      {other.path, "differs between ranks 0 and 1"},
      {"", "differs between ranks 0 and 1"}};
  for (const auto& [path, phrase] : cases) {
    // A non-blocking init reads its settings during the call, and joins in the background.
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    const ncclUniqueId id = new_id();
    std::vector<ncclComm_t> comms(2);
    ASSERT_OK(ncclGroupStart());
    for (const int rank : {0, 1}) {
      const ScopedSetting tuning("TUTTI_TUNING_FILE", rank == 0 ? good.path : path);
      ASSERT_OK(ncclCommInitRankConfig(&comms[rank], 2, id, rank, &config));
    }
    ASSERT_EQ(ncclGroupEnd(), ncclInProgress);
    const TestComm world(comms);
    for (const int rank : {0, 1}) {
      while (world.pending_error(rank) == ncclInProgress) std::this_thread::yield();
      EXPECT_NE(world.pending_error(rank), ncclSuccess);
      EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr(phrase));
    }
  }
}

using StackLimit = DeviceTest;

TEST_F(StackLimit, IsSetWhenAskedAndOtherwiseNeverLowered) {
  if (!harness::kOnGpu) GTEST_SKIP() << "needs a GPU";
  const ScopedSetting debug("NCCL_DEBUG", "INFO");
  const auto log_with = [](const char* name, const char* value) {
    const ScopedSetting setting(name, value);
    return output_of([] { const TestComm world(1); });
  };
  EXPECT_THAT(log_with("TUTTI_STACK_LIMIT", "1536"), HasSubstr("and is 1536; the kernels need 0"));
  EXPECT_THAT(log_with("TUTTI_STACK_LIMIT", "auto"), HasSubstr("was 1536 bytes and is 1536"));
  EXPECT_THAT(log_with("RCCL_STACK_SIZE_OVERRIDE", "1024"), HasSubstr("was 1536 bytes and is 1024"));
}

}  // namespace
}  // namespace tutti::test
