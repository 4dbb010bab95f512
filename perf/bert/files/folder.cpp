// Reading and writing Hugging Face folders.

#include <filesystem>
#include <list>
#include <map>
#include <set>

#include "bert/elements.hpp"
#include "bert/failure.hpp"
#include "bert/files/checkpoint.hpp"
#include "bert/files/file.hpp"
#include "bert/files/json.hpp"

namespace tutti::bert {
namespace {

constexpr const char* kFolderVersion = "1";
constexpr const char* kIndexSuffix = ".index.json";

std::string config_path(const std::filesystem::path& folder) { return folder / "config.json"; }
std::string weights_path(const std::filesystem::path& folder) { return folder / "model.safetensors"; }

/// The files that an index names, which lie beside it.
std::set<std::string> shards_in(const std::filesystem::path& index) {
  const nlohmann::json json = parse_json_object(MappedFile(index).bytes());
  if (!json.contains("weight_map") || !json["weight_map"].is_object()) fail("it has no weight_map");
  std::set<std::string> shards;
  for (const nlohmann::json& shard : json["weight_map"]) {
    if (!shard.is_string() || shard.get<std::string>().find('/') != std::string::npos)
      fail("its weight_map holds something other than the names of files in its folder");
    shards.insert(index.parent_path() / shard.get<std::string>());
  }
  return shards;
}

/// Models with a task head prefix names with "bert.", and TensorFlow ports use gamma and beta for LayerNorm.
const Tensor& find_tensor(const Tensors& tensors, const std::string& name) {
  std::string older = name;
  if (const std::size_t at = name.find("LayerNorm."); at != std::string::npos) {
    older = name.substr(0, at) + (name.ends_with("weight") ? "LayerNorm.gamma" : "LayerNorm.beta");
  }
  for (const std::string& spelling : {name, "bert." + name, older, "bert." + older}) {
    if (const auto found = tensors.find(spelling); found != tensors.end()) return found->second;
  }
  fail("it has no tensor {}", name);
}

struct Stored {
  Type type;
  const std::byte* elements;
};

Stored locate(const Tensors& tensors, const Parameter& parameter) {
  const Tensor& tensor = find_tensor(tensors, parameter.name);
  if (tensor.shape != parameter.shape) {
    fail("{} has the shape {}, and config.json implies {}", parameter.name, format_shape(tensor.shape),
         format_shape(parameter.shape));
  }
  if (tensor.type == "F32") return {Type::kFloat, tensor.bytes.data()};
  if (tensor.type == "F16") return {Type::kHalf, tensor.bytes.data()};
  if (tensor.type == "BF16") return {Type::kBfloat16, tensor.bytes.data()};
  fail("{} is {}, not F32, F16 or BF16", parameter.name, tensor.type);
}

class Folder : public Checkpoint {
 public:
  /// `weights` is one file of tensors, or an index of several.
  Folder(const Config& config, const std::string& weights) : config_(config) {
    Tensors tensors;
    const auto add = [&](const std::string& path) {
      Tensors added = parse_safetensors(files_.emplace_back(path).bytes());
      tensors.merge(added);
      if (!added.empty()) fail("its tensor {:.200} is in another file too", added.begin()->first);
    };
    if (weights.ends_with(kIndexSuffix)) {
      for (const std::string& shard : shards_in(weights)) with_error_prefix(shard, [&] { add(shard); });
    } else {
      add(weights);
    }
    for (const Parameter& parameter : all_parameters(config)) {
      stored_.emplace(parameter.name, locate(tensors, parameter));
    }
  }

  [[nodiscard]] const Config& config() const override { return config_; }

  [[nodiscard]] std::vector<float> read(const Parameter& parameter, Range rows,
                                        Range columns) const override {
    const auto [type, elements] = stored_.at(parameter.name);
    std::vector<float> block(rows.count * columns.count);
    for (std::size_t row = 0; row < rows.count; ++row) {
      const std::size_t first = (rows.first + row) * parameter.columns() + columns.first;
      widen(type, elements + first * size_of(type),
            std::span(block).subspan(row * columns.count, columns.count));
    }
    return block;
  }

 private:
  Config config_;
  std::list<MappedFile> files_;
  std::map<std::string, Stored> stored_;
};

void save_weights(const Checkpoint& checkpoint, const std::string& path) {
  Tensors tensors;
  for (const auto& [name, shape] : all_parameters(checkpoint.config())) tensors[name] = {"F16", shape};
  OutputFile file(path);
  // transformers insists on a "format" that it knows.
  file.append(format_safetensors_header(tensors, {{"format", "pt"}, {"tutti_bert_version", kFolderVersion}}));
  for (const auto& [name, tensor] : tensors) {
    file.append(narrowed(Type::kHalf, checkpoint.read_all({name, tensor.shape})));
  }
}

}  // namespace

std::unique_ptr<Checkpoint> open_folder(const std::string& folder) {
  const std::string settings = config_path(folder);
  std::string weights = weights_path(folder);
  if (!std::filesystem::exists(weights) && std::filesystem::exists(weights + kIndexSuffix))
    weights += kIndexSuffix;
  const Config config =
      with_error_prefix(settings, [&] { return parse_config(MappedFile(settings).bytes()); });
  return with_error_prefix(weights, [&] { return std::make_unique<Folder>(config, weights); });
}

void save_folder(const Checkpoint& checkpoint, const std::string& folder) {
  const std::string settings = config_path(folder);
  const std::string weights = weights_path(folder);
  for (const std::string& path : {settings, weights, weights + kIndexSuffix}) {
    if (std::filesystem::exists(path)) fail("{} exists already", path);
  }
  std::filesystem::create_directories(folder);
  with_error_prefix(settings, [&] { OutputFile(settings).append(format_config(checkpoint.config())); });
  with_error_prefix(weights, [&] { save_weights(checkpoint, weights); });
}

}  // namespace tutti::bert
