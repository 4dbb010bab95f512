// Fuzzes the safetensors parser. Every tensor that it accepts must lie within the file.

#include "bert/files/safetensors.hpp"

#include "target.hpp"

namespace tutti::fuzz {

std::vector<std::string> seeds() {
  const bert::Tensors tensors{{"bias", {"F32", {3}}}, {"weight", {"BF16", {2, 3}}}};
  return {bert::format_safetensors_header(tensors, {{"format", "pt"}}) + std::string(24, 'x')};
}

bool parse(std::string_view input) {
  const auto file = std::as_bytes(std::span(input));
  try {
    for (const auto& [name, tensor] : bert::parse_safetensors(file)) {
      require(tensor.bytes.data() >= file.data() &&
                  tensor.bytes.data() + tensor.bytes.size() <= file.data() + file.size(),
              "a tensor outside the file");
    }
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

}  // namespace tutti::fuzz
