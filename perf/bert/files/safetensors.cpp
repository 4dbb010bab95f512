#include "bert/files/safetensors.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

#include "bert/failure.hpp"

namespace tutti::bert {
namespace {

using HeaderLength = std::uint64_t;
static_assert(std::endian::native == std::endian::little);

constexpr const char* kMetadata = "__metadata__";

std::size_t bytes_needed(const Tensor& tensor) {
  static const std::map<std::string_view, std::size_t> sizes{
      {"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"U16", 2}, {"I16", 2}, {"F16", 2},
      {"BF16", 2}, {"U32", 4}, {"I32", 4}, {"F32", 4},     {"U64", 8},     {"I64", 8}, {"F64", 8}};
  const auto found = sizes.find(tensor.type);
  if (found == sizes.end()) fail("its dtype, {:.40}, is unknown", tensor.type);
  std::size_t bytes = found->second;
  for (const std::size_t side : tensor.shape) {
    if (__builtin_mul_overflow(bytes, side, &bytes)) fail("its shape is too large");
  }
  return bytes;
}

std::vector<std::size_t> counts_in(const nlohmann::json& entry, const char* key) {
  if (!entry.contains(key) || !entry[key].is_array()) fail("it has no list \"{}\"", key);
  std::vector<std::size_t> counts;
  for (const nlohmann::json& count : entry[key]) {
    if (!count.is_number_unsigned()) fail("\"{}\" holds something other than counts", key);
    counts.push_back(count.get<std::size_t>());
  }
  return counts;
}

Tensor parse_tensor(const nlohmann::json& entry, std::span<const std::byte> data) {
  if (!entry.contains("dtype") || !entry["dtype"].is_string()) fail("it has no dtype");
  Tensor tensor{.type = entry["dtype"].get<std::string>(), .shape = counts_in(entry, "shape")};
  const std::vector<std::size_t> offsets = counts_in(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) fail("its data_offsets are not a start and an end");
  if (offsets[1] > data.size()) {
    fail("the file is truncated: the tensor ends at byte {} of the data, and there are {}", offsets[1],
         data.size());
  }
  tensor.bytes = data.subspan(offsets[0], offsets[1] - offsets[0]);
  if (const std::size_t needed = bytes_needed(tensor); needed != tensor.bytes.size()) {
    fail("it has {} bytes, and its dtype and shape need {}", tensor.bytes.size(), needed);
  }
  return tensor;
}

}  // namespace

Tensors parse_safetensors(std::span<const std::byte> file) {
  HeaderLength length = 0;
  if (file.size() < sizeof length) fail("the file is truncated: it has {} bytes", file.size());
  std::memcpy(&length, file.data(), sizeof length);
  const std::span<const std::byte> rest = file.subspan(sizeof length);
  if (length > kMaxHeaderBytes) {
    fail("its header claims {} bytes, past the limit of {}; is it a safetensors file?", length,
         kMaxHeaderBytes);
  }
  if (length > rest.size())
    fail("the file is truncated: it has {} of its header's {} bytes", rest.size(), length);

  const std::string_view text(reinterpret_cast<const char*>(rest.data()), length);
  const auto header = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) fail("its header is not a JSON object");
  Tensors tensors;
  for (auto entry = header.begin(); entry != header.end(); ++entry) {
    if (entry.key() == kMetadata) continue;
    tensors[entry.key()] = with_error_prefix(fmt::format("tensor {:.200}", entry.key()),
                                             [&] { return parse_tensor(*entry, rest.subspan(length)); });
  }
  return tensors;
}

std::string format_safetensors_header(const Tensors& tensors,
                                      const std::map<std::string, std::string>& metadata) {
  nlohmann::json header;
  header[kMetadata] = metadata;
  std::size_t end = 0;
  for (const auto& [name, tensor] : tensors) {
    const std::size_t start = std::exchange(end, end + bytes_needed(tensor));
    header[name] = {{"dtype", tensor.type}, {"shape", tensor.shape}, {"data_offsets", {start, end}}};
  }
  std::string text = header.dump();
  while (text.size() % sizeof(HeaderLength) != 0) text += ' ';  // aligns the data
  const HeaderLength length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

std::string format_shape(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

}  // namespace tutti::bert
