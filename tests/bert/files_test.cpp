// Reading models and batches, good and bad.

#include <fmt/core.h>

#include <algorithm>

#include "bert/elements.hpp"
#include "bert/files/checkpoint.hpp"
#include "bert/files/file.hpp"
#include "bert/fixtures.hpp"
#include "support/temporary_file.hpp"

namespace tutti::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// The parser's error for `file`. It parses a copy of the exact size, so that a sanitizer sees an overread.
std::string parser_refusal(const std::string& file) {
  return refusal([&] { bert::parse_safetensors(bytes_of(std::vector(file.begin(), file.end()))); });
}

std::string with_header(const std::string& header, std::size_t data_bytes) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header +
         std::string(data_bytes, 'x');
}

TEST(Safetensors, FindsEachTensorsBytes) {
  const std::string file = with_header(R"({"__metadata__": {"format": "pt"},
                                           "a": {"dtype": "F16", "shape": [2, 3], "data_offsets": [8, 20]},
                                           "b": {"dtype": "I64", "shape": [], "data_offsets": [0, 8]}})",
                                       20);
  const bert::Tensors tensors = bert::parse_safetensors(bytes_of(file));
  ASSERT_EQ(tensors.size(), 2);
  EXPECT_EQ(tensors.at("a").type, "F16");
  EXPECT_THAT(tensors.at("a").shape, ElementsAre(2, 3));
  EXPECT_EQ(tensors.at("a").bytes.data(), bytes_of(file).last(12).data());
  EXPECT_EQ(tensors.at("b").bytes.data(), bytes_of(file).last(20).data());
  EXPECT_EQ(tensors.at("b").bytes.size(), 8);
}

TEST(Safetensors, RefusesEveryTruncation) {
  const std::string file = batch_file(bert::seeded_batch(2, 3, kTiny));
  for (std::size_t length = 0; length < file.size(); ++length) {
    EXPECT_THAT(parser_refusal(file.substr(0, length)), HasSubstr("truncated")) << length;
  }
}

TEST(Safetensors, RefusesMalformedEntries) {
  const std::pair<const char*, const char*> cases[]{
      {R"(7)", "no dtype"},
      {R"({"dtype": "F31", "shape": [2], "data_offsets": [0, 8]})", "F31"},
      {R"({"dtype": "F32", "shape": 2, "data_offsets": [0, 8]})", "no list \"shape\""},
      {R"({"dtype": "F32", "shape": [-2], "data_offsets": [0, 8]})", "other than counts"},
      {R"({"dtype": "F32", "shape": [3], "data_offsets": [0, 8]})", "need 12"},
      {R"({"dtype": "F32", "shape": [4611686018427387906], "data_offsets": [0, 8]})", "too large"},
      {R"({"dtype": "F32", "shape": [2], "data_offsets": [8]})", "a start and an end"},
      {R"({"dtype": "F32", "shape": [2], "data_offsets": [8, 0]})", "a start and an end"},
      {R"({"dtype": "U8", "shape": [1], "data_offsets": [18446744073709551614, 18446744073709551615]})",
       "truncated"}};
  for (const auto& [entry, message] : cases) {
    EXPECT_THAT(parser_refusal(with_header(fmt::format(R"({{"t": {}}})", entry), 8)),
                ::testing::AllOf(HasSubstr("tensor t"), HasSubstr(message)));
  }
}

TEST(Safetensors, TakesHeadersUpToItsLimit) {
  std::string header = "{}";
  header.resize(bert::kMaxHeaderBytes, ' ');
  EXPECT_TRUE(bert::parse_safetensors(bytes_of(with_header(header, 0))).empty());
  EXPECT_THAT(parser_refusal(with_header(header + ' ', 0)), HasSubstr("past the limit"));
}

TEST(Safetensors, SurvivesDeepNesting) {
  const std::string nest = std::string(500'000, '[') + std::string(500'000, ']');
  EXPECT_THAT(parser_refusal(with_header(nest, 0)), HasSubstr("not a JSON object"));
  EXPECT_THAT(parser_refusal(with_header(R"({"t": {"dtype": "U8", "shape": )" + nest + "}}", 0)),
              HasSubstr("other than counts"));
}

TEST(BertConfig, RefusesWhatWouldComputeSomethingElse) {
  const auto with = [](const std::string& setting) {
    std::string text = bert::format_config(kTiny);
    text.insert(text.rfind('}'), "," + setting);  // the last of two values counts
    return refusal([&] { bert::parse_config(bytes_of(text)); });
  };
  EXPECT_THAT(with(R"("model_type": "roberta")"), HasSubstr("model_type"));
  EXPECT_THAT(with(R"("hidden_act": "relu")"), HasSubstr("hidden_act"));
  EXPECT_THAT(with(R"("is_decoder": true)"), HasSubstr("is_decoder"));
  EXPECT_THAT(with(R"("hidden_size": -128)"), HasSubstr("hidden_size must be"));
  EXPECT_THAT(with(R"("num_attention_heads": 0)"), HasSubstr("num_attention_heads must be"));
  EXPECT_THAT(with(R"("num_attention_heads": 3)"), HasSubstr("does not divide"));
  EXPECT_THAT(with(R"("layer_norm_eps": "small")"), HasSubstr("layer_norm_eps"));
  EXPECT_THAT(with(""), HasSubstr("at line 14, column 2"));
}

class BertFolder : public ::testing::Test {
 protected:
  using Rename = std::function<std::string(std::string)>;

  void write(bert::Type type, const std::string& type_name, const Rename& rename) const {
    std::vector<std::vector<std::byte>> storage;
    bert::Tensors tensors;
    for (const bert::Parameter& parameter : bert::all_parameters(kTiny)) {
      storage.push_back(bert::narrowed(type, seeded_->read_all(parameter)));
      tensors[rename(parameter.name)] = {type_name, parameter.shape, storage.back()};
    }
    std::ofstream(config_.folder + "/model.safetensors") << safetensors_file(tensors);
  }

  [[nodiscard]] bool holds_the_seeded_weights() const {
    const auto folder = bert::open_folder(config_.folder);
    return std::ranges::all_of(bert::all_parameters(kTiny), [&](const bert::Parameter& parameter) {
      return folder->read_all(parameter) == seeded_->read_all(parameter);
    });
  }

  std::unique_ptr<bert::Checkpoint> seeded_ = bert::seeded_checkpoint(kTiny);
  TemporaryFile config_{"config.json", bert::format_config(kTiny)};
};

TEST_F(BertFolder, TakesEverySpellingAndType) {
  const Rename older = [](std::string name) {
    if (name.ends_with("LayerNorm.weight")) return name.replace(name.rfind('.'), 7, ".gamma");
    if (name.ends_with("LayerNorm.bias")) return name.replace(name.rfind('.'), 5, ".beta");
    return name;
  };
  write(bert::Type::kFloat, "F32", [](const std::string& name) { return "bert." + name; });
  EXPECT_TRUE(holds_the_seeded_weights());
  write(bert::Type::kHalf, "F16", older);
  EXPECT_TRUE(holds_the_seeded_weights());
  write(bert::Type::kBfloat16, "BF16", [&](const std::string& name) { return "bert." + older(name); });
  EXPECT_TRUE(holds_the_seeded_weights());
}

TEST_F(BertFolder, TakesAShardedSave) {
  write(bert::Type::kFloat, "F32", std::identity{});
  const std::string whole = config_.folder + "/model.safetensors";
  std::array<bert::Tensors, 2> shards;
  std::string entries;
  const bert::MappedFile file(whole);
  for (const auto& [name, tensor] : bert::parse_safetensors(file.bytes())) {
    const std::size_t shard = name.starts_with("encoder") ? 1 : 0;
    shards.at(shard)[name] = tensor;
    entries += fmt::format(R"({}"{}": "part-{}.safetensors")", entries.empty() ? "" : ",", name, shard);
  }
  std::filesystem::remove(whole);
  std::ofstream(whole + ".index.json") << R"({"metadata": {}, "weight_map": {)" << entries << "}}";
  std::ofstream(config_.folder + "/part-0.safetensors") << safetensors_file(shards[0]);
  const auto open = [&] { bert::open_folder(config_.folder); };
  EXPECT_THAT(refusal(open), HasSubstr("part-1.safetensors: cannot read it"));
  std::ofstream(config_.folder + "/part-1.safetensors") << safetensors_file(shards[1]);
  EXPECT_TRUE(holds_the_seeded_weights());
  std::ofstream(whole + ".index.json") << R"({"weight_map": {"a": "../other"}})";
  EXPECT_THAT(refusal(open), HasSubstr("files in its folder"));
}

TEST_F(BertFolder, NamesWhatIsMissingOrUnusable) {
  const auto open = [&] { bert::open_folder(config_.folder); };
  EXPECT_THAT(refusal(open), HasSubstr("model.safetensors: cannot read it"));
  write(bert::Type::kHalf, "F16",
        [](const std::string& name) { return name.ends_with("1.output.dense.bias") ? "other" : name; });
  EXPECT_THAT(refusal(open), HasSubstr("no tensor encoder.layer.1.output.dense.bias"));
  write(bert::Type::kHalf, "I16", std::identity{});
  EXPECT_THAT(refusal(open), HasSubstr("is I16"));
}

TEST_F(BertFolder, IsSavedButNeverOverAModel) {
  EXPECT_THAT(refusal([&] { bert::save_folder(*seeded_, config_.folder); }), HasSubstr("exists already"));
  std::filesystem::remove(config_.path);
  bert::save_folder(*seeded_, config_.folder);
  EXPECT_TRUE(holds_the_seeded_weights());
}

TEST(BertBatch, NeedsOnlyIds) {
  const std::vector<std::int32_t> ids{5, 6, 99};
  const TemporaryFile file("ids", safetensors_file({{"input_ids", {"I32", {1, 3}, bytes_of(ids)}}}));
  const bert::Batch batch = bert::read_batch(file.path, kTiny);
  EXPECT_EQ(batch.ids, ids);
  EXPECT_THAT(batch.token_types, ElementsAre(0, 0, 0));
  EXPECT_THAT(batch.mask, ElementsAre(1, 1, 1));
}

TEST(BertBatch, TakesTheOlderNamesAndSkipsNoTensor) {
  const std::vector<std::int32_t> values{1, 1, 0};
  const auto read = [&](const std::vector<std::string>& names) {
    bert::Tensors tensors;
    for (const std::string& name : names) tensors[name] = {"I32", {1, 3}, bytes_of(values)};
    return bert::read_batch(TemporaryFile("ids", safetensors_file(tensors)).path, kTiny);
  };
  const bert::Batch batch = read({"input_ids", "input_mask", "segment_ids"});
  EXPECT_EQ(batch.mask, values);
  EXPECT_EQ(batch.token_types, values);
  EXPECT_THAT(refusal([&] { read({"input_ids", "position_ids"}); }), HasSubstr("its tensor position_ids"));
  EXPECT_THAT(refusal([&] { read({"input_ids", "input_mask", "attention_mask"}); }), HasSubstr("both"));
}

TEST(BertBatch, NamesWhatIsWrong) {
  const auto of_file = [](const std::string& contents) {
    return refusal([&] { bert::read_batch(TemporaryFile("ids", contents).path, kTiny); });
  };
  EXPECT_THAT(of_file(batch_file({1, 2, {0, -1}, {0, 0}, {1, 1}})), HasSubstr("input_ids[0][1] is -1"));
  EXPECT_THAT(of_file(batch_file({2, 1, {0, 0}, {0, 2}, {1, 1}})), HasSubstr("token_type_ids[1][0] is 2"));
  EXPECT_THAT(of_file(batch_file({2, 1, {0, 0}, {0, 0}, {1, 0}})),
              HasSubstr("attention_mask[1] is all padding"));
  EXPECT_THAT(of_file(batch_file({0, 2})), HasSubstr("0 sequences"));
  EXPECT_THAT(of_file(batch_file(bert::seeded_batch(1, 161, {.vocabulary = 100}))), HasSubstr("1 to 160"));

  const std::vector<std::int32_t> ones(2, 1);
  const auto tensor = [&](const bert::Shape& shape) { return bert::Tensor{"I32", shape, bytes_of(ones)}; };
  EXPECT_THAT(of_file(safetensors_file({{"ids", tensor({1, 2})}})), HasSubstr("no tensor input_ids"));
  EXPECT_THAT(of_file(safetensors_file({{"input_ids", tensor({2})}})), HasSubstr("the shape [2]"));
  EXPECT_THAT(of_file(safetensors_file({{"input_ids", tensor({1, 2})}, {"attention_mask", tensor({2, 1})}})),
              HasSubstr("attention_mask has the shape [2, 1]"));
}

}  // namespace
}  // namespace tutti::test
