// The safetensors format: the length of a header, the header in JSON, and then the tensors' bytes.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace tutti::bert {

/// A longer header is refused unread. BERT-Large's has 45 KB.
inline constexpr std::size_t kMaxHeaderBytes = std::size_t{4} << 20;

using Shape = std::vector<std::size_t>;

struct Tensor {
  std::string type;  ///< such as "F32"
  Shape shape;
  std::span<const std::byte> bytes;  ///< as many as the type and the shape need, not aligned
};

using Tensors = std::map<std::string, Tensor>;

/// The tensors point into `file`, of which only the header is read. Throws std::runtime_error.
Tensors parse_safetensors(std::span<const std::byte> file);

/// Formats the length and the header. The caller appends the tensors' bytes in name order.
/// Tensor::bytes is not used.
std::string format_safetensors_header(const Tensors& tensors,
                                      const std::map<std::string, std::string>& metadata);

/// Such as "[384, 1024]".
std::string format_shape(const Shape& shape);

}  // namespace tutti::bert
