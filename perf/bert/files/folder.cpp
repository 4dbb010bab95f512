// Reading and writing Hugging Face folders.

#include <filesystem>
#include <map>

#include "bert/elements.hpp"
#include "bert/failure.hpp"
#include "bert/files/checkpoint.hpp"
#include "bert/files/file.hpp"

namespace tutti::bert {
namespace {

constexpr const char* kFolderVersion = "1";

std::string config_path(const std::filesystem::path& folder) { return folder / "config.json"; }
std::string weights_path(const std::filesystem::path& folder) { return folder / "model.safetensors"; }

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
  Folder(const Config& config, const std::string& weights) : config_(config), file_(weights) {
    const Tensors tensors = parse_safetensors(file_.bytes());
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
  MappedFile file_;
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
  const std::string weights = weights_path(folder);
  const Config config =
      with_error_prefix(settings, [&] { return parse_config(MappedFile(settings).bytes()); });
  return with_error_prefix(weights, [&] { return std::make_unique<Folder>(config, weights); });
}

void save_folder(const Checkpoint& checkpoint, const std::string& folder) {
  const std::string settings = config_path(folder);
  const std::string weights = weights_path(folder);
  for (const std::string& path : {settings, weights}) {
    if (std::filesystem::exists(path)) fail("{} exists already", path);
  }
  std::filesystem::create_directories(folder);
  with_error_prefix(settings, [&] { OutputFile(settings).append(format_config(checkpoint.config())); });
  with_error_prefix(weights, [&] { save_weights(checkpoint, weights); });
}

}  // namespace tutti::bert
