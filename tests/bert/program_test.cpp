// tutti-bert against the reference, and what it makes of bad input.

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "bert/fixtures.hpp"
#include "bert/model/pass.hpp"
#include "bert/reference.hpp"
#include "programs/mpirun.hpp"
#include "support/temporary_file.hpp"
#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using ::testing::HasSubstr;

constexpr bert::Config kWideHeads{
    .layers = 2, .hidden = 128, .heads = 2, .intermediate = 320, .vocabulary = 100, .positions = 160};
constexpr bert::Config kOddSizes{.layers = 2,
                                 .hidden = 39,
                                 .heads = 3,
                                 .intermediate = 21,
                                 .vocabulary = 7,
                                 .positions = 160,
                                 .epsilon = 0.1F};

constexpr std::array<std::pair<bert::Type, double>, 3> kTolerances{
    {{bert::Type::kFloat, 1e-5}, {bert::Type::kHalf, 5e-3}, {bert::Type::kBfloat16, 4e-2}}};

/// A full sequence, one padded on the right and one padded on the left.
bert::Batch padded_batch(std::size_t length, const bert::Config& config) {
  bert::Batch batch = seeded_batch(3, length, config);
  for (std::size_t position = 0; position < length; ++position) {
    batch.token_types[position] = position > length / 3 ? 1 : 0;
    batch.mask[length + position] = position < length / 3 ? 1 : 0;
    batch.mask[2 * length + position] = position > length / 2 ? 1 : 0;
  }
  return batch;
}

/// Whether each token's error, relative to the length of its state, is within `tolerance`.
::testing::AssertionResult matches(std::span<const float> actual, const States& expected, double tolerance) {
  const std::size_t width = expected[0].size();
  if (actual.size() != expected.size() * width)
    return ::testing::AssertionFailure() << actual.size() << " values";
  for (std::size_t token = 0; token < expected.size(); ++token) {
    double error = 0;
    double length = 0;
    for (std::size_t i = 0; i < width; ++i) {
      error = std::hypot(error, actual[token * width + i] - expected[token][i]);
      length = std::hypot(length, expected[token][i]);
    }
    if (!(error <= tolerance * length)) {
      return ::testing::AssertionFailure() << "token " << token << " is off by " << error / length;
    }
  }
  return ::testing::AssertionSuccess();
}

/// A clock that makes the GEMM check choose the first candidate that it tries, or the `last`.
bert::Stopwatch favouring(bool last) {
  return [last, seconds = 1.0](const auto& /*enqueue*/) mutable { return seconds *= last ? 0.99 : 1.01; };
}

using BertEncoder = DeviceTest;

TEST_F(BertEncoder, MatchesTheReferenceInEveryTypeAndLayout) {
  for (const auto& [config, length] : {std::pair{kTiny, 72}, {kWideHeads, 150}, {kOddSizes, 13}}) {
    const auto checkpoint = seeded_checkpoint(config);
    const bert::Share share = share_of(config, 0, 1);
    const bert::Batch batch = padded_batch(length, config);
    const States expected = reference_states(*checkpoint, batch);
    for (const auto& [type, tolerance] : kTolerances) {
      const bert::Queue queue{type};
      const auto blas = open_blas(queue, 1);
      for (const bert::Layout layout : {bert::Layout::kNByK, bert::Layout::kKByN}) {
        SCOPED_TRACE(fmt::format("heads of {}, {}", config.head_size(), name_of(type)));
        const bert::GemmCheck check(*blas, queue, favouring(layout == bert::Layout::kKByN));
        const bert::Plan plan = make_plan(check, type, config, share, batch);
        ASSERT_EQ(plan.qkv.gemm.layout, layout);
        const bert::Encoder encoder(*checkpoint, share, batch, plan, queue);
        EXPECT_TRUE(matches(bert::Pass(encoder, {}).infer(), expected, tolerance));
      }
    }
  }
}

class BertProgram : public DeviceTest {
 protected:
  BertProgram() { save_folder(*checkpoint_, input_.folder); }

  /// Runs tutti-bert: under mpirun, or as a lone process if `ranks` is 1.
  [[nodiscard]] Outcome infer(int ranks, const std::string& flags = "") const {
    return run(ranks > 1 ? mpirun(ranks) : "", "tutti-bert",
               fmt::format("--model '{}' --input '{}' {}", input_.folder, input_.path, flags));
  }

  [[nodiscard]] ::testing::AssertionResult is_right(int ranks, bert::Type type, double tolerance,
                                                    const char* overlap = "auto") const {
    const TemporaryFile output("states");
    const Outcome outcome = infer(
        ranks, fmt::format("-n 0 -d {} --overlap {} --output '{}'", name_of(type), overlap, output.path));
    if (outcome.code != 0) return ::testing::AssertionFailure() << outcome.output;
    const std::string file = output.read();
    EXPECT_THAT(file, HasSubstr(R"("format":"tutti-bert","version":"1")"));
    const bert::Tensor states = bert::parse_safetensors(bytes_of(file)).at("last_hidden_state");
    EXPECT_EQ(states.shape, (bert::Shape{batch_.sequences, batch_.length, kTiny.hidden}));
    return matches(widened(bert::Type::kFloat, states.bytes.data(), states.bytes.size() / sizeof(float)),
                   reference_states(*checkpoint_, batch_), tolerance);
  }

  std::unique_ptr<bert::Checkpoint> checkpoint_ = seeded_checkpoint(kTiny);
  bert::Batch batch_ = padded_batch(20, kTiny);
  TemporaryFile input_{"input", batch_file(batch_)};
};

class BertUnderMpi : public BertProgram {
 protected:
  void SetUp() override {
    if (!TUTTI_PERF_MPI) GTEST_SKIP() << "needs Open MPI";
    BertProgram::SetUp();
  }

  void expect_all_to_say(int ranks, const std::string& message, const std::string& flags = "") const {
    const Outcome outcome = infer(ranks, flags);
    EXPECT_EQ(outcome.code, 1);
    for (int rank = 0; rank < ranks; ++rank) {
      EXPECT_THAT(outcome.output,
                  ::testing::ContainsRegex(fmt::format("tutti-bert: rank {}: [^\n]*{}", rank, message)));
    }
  }
};

TEST_F(BertProgram, IsRightAsALoneProcess) { EXPECT_TRUE(is_right(1, bert::Type::kFloat, 1e-5)); }

TEST_F(BertProgram, RefusesBadCommandLines) {
  for (const char* flags :
       {"-d double", "-n -1", "--batch 2", "--save folder", "--overlap on", "--blocks -1"}) {
    EXPECT_EQ(infer(1, flags).code, 2) << flags;
  }
}

TEST_F(BertUnderMpi, IsRightOnTwoAndFourRanks) {
  for (const auto& [type, tolerance] : kTolerances) {
    EXPECT_TRUE(is_right(type == bert::Type::kFloat ? 4 : 2, type, tolerance)) << name_of(type);
  }
}

TEST_F(BertUnderMpi, IsRightWithEveryKindOfOverlap) {
  for (const char* overlap : {"unfused", "off", "chunks", "halves"})
    EXPECT_TRUE(is_right(2, bert::Type::kFloat, 1e-5, overlap)) << overlap;
}

TEST_F(BertUnderMpi, IsRightInUnevenQuarters) {
  expect_all_to_say(2, "needs at least four sequences", "--overlap quarters");
  batch_ = bert::seeded_batch(6, 20, kTiny);
  std::ofstream(input_.path) << batch_file(batch_);
  EXPECT_TRUE(is_right(2, bert::Type::kFloat, 1e-5, "quarters"));

  const Outcome timed = infer(2, "-n 1");  // with a communicator each, and checked against the serial order
  EXPECT_EQ(timed.code, 0);
  EXPECT_THAT(timed.output, ::testing::ContainsRegex("\n  quarters +[0-9.]+ [^\n]*4 micro-batches"));
}

TEST_F(BertUnderMpi, WritesATimelineOfEachOverlapMode) {
  const TemporaryFile timeline("timeline");
  EXPECT_EQ(infer(2, fmt::format("-n 1 --timeline '{}'", timeline.path)).code, 0);
  const nlohmann::json events = nlohmann::json::parse(timeline.read());
  EXPECT_EQ(events[0]["args"]["version"], 1);
  const auto downs = [&](const char* mode) {
    return static_cast<std::size_t>(std::ranges::count_if(events, [&](const nlohmann::json& event) {
      return event["name"] == "down" && event["cat"] == mode;
    }));
  };
  EXPECT_EQ(downs("off"), kTiny.layers);
  EXPECT_EQ(downs("halves"), 2 * kTiny.layers);
  EXPECT_EQ(downs("chunks"), 4 * kTiny.layers);
}

TEST_F(BertUnderMpi, CannotHalveOneSequence) {
  std::ofstream(input_.path) << batch_file(batch_.part(0, 1));
  expect_all_to_say(2, "needs at least two sequences", "--overlap halves");
}

TEST_F(BertUnderMpi, ReportsGemmsTimesAndAPeer) {
  const Outcome outcome = infer(2, fmt::format("-n 2 --vs '{}'", built("lib/libtutti.so")));
  EXPECT_EQ(outcome.code, 0);
  for (const char* line :
       {"  qkv +1 +60 +192 +128 ", "  down +1 +60 +128 +48 ", "latency +[0-9.]+ ms +[0-9.]+ sequences/s",
        "GEMM +[0-9.]+ ms", "other kernels +[0-9.]+ ms", "exposed communication +[0-9.]+ ms",
        "peer difference +0.0e", "peer ratio +[0-9.]+", "overlap difference +[0-9.]+e-0[3-9]",
        "  off +[0-9.]+ [^\n]*in series", "  chunks +[0-9.]+ [^\n]*4 and 4 chunks",
        "  halves +[0-9.]+ [^\n]*2 micro-batches", "  auto +[0-9.]+ "}) {
    EXPECT_THAT(outcome.output, ::testing::ContainsRegex(fmt::format("\n{}", line)));
  }
}

TEST_F(BertUnderMpi, CatchesAWrongPeer) {
  expect_all_to_say(2, "are not those on Tutti",
                    fmt::format("-d float --vs '{}'", built("lib/libfaulty.so")));
}

TEST_F(BertUnderMpi, NamesARankCountThatDoesNotFit) {
  expect_all_to_say(3, "3 ranks do not divide the model's 4 attention heads");
}

TEST_F(BertUnderMpi, NamesATruncatedFile) {
  const std::string weights = input_.folder + "/model.safetensors";
  std::filesystem::resize_file(weights, std::filesystem::file_size(weights) - 1);
  expect_all_to_say(2, "model.safetensors: .*truncated");
}

TEST_F(BertUnderMpi, NamesAWrongShape) {
  bert::Config config = kTiny;
  config.intermediate = 64;
  std::ofstream(input_.folder + "/config.json") << format_config(config);
  expect_all_to_say(2,
                    "intermediate.dense.weight has the shape .96, 128., and config.json implies .64, 128.");
}

TEST_F(BertUnderMpi, NamesAnIdOutsideTheVocabulary) {
  batch_.ids[batch_.length + 4] = 100;
  std::ofstream(input_.path) << batch_file(batch_);
  expect_all_to_say(2, "input_ids.1..4. is 100, outside the vocabulary");
}

TEST_F(BertUnderMpi, SharesAFailureOfOneRank) {
  expect_all_to_say(2, "cannot create it", fmt::format("--output '{}/missing/states'", input_.folder));
}

}  // namespace
}  // namespace tutti::test
