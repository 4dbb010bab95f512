#include "bert/elements.hpp"

#include <cstring>

#include "support/minifloat.hpp"

namespace tutti::bert {
namespace {

template <class Decode>
void widen_each(const std::byte* elements, std::span<float> values, Decode decode) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::uint16_t code = 0;
    std::memcpy(&code, elements + i * sizeof code, sizeof code);
    values[i] = decode(code);
  }
}

template <class Encode>
void narrow_each(std::span<const float> values, std::byte* elements, Encode encode) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto code = static_cast<std::uint16_t>(encode(values[i]));
    std::memcpy(elements + i * sizeof code, &code, sizeof code);
  }
}

}  // namespace

void widen(Type type, const std::byte* elements, std::span<float> values) {
  switch (type) {
    case Type::kHalf:
      return widen_each(elements, values, [](std::uint16_t code) { return half_format().widen(code); });
    case Type::kBfloat16:
      return widen_each(elements, values, [](std::uint16_t code) { return widen_bfloat16(code); });
    case Type::kFloat:
      std::memcpy(values.data(), elements, values.size_bytes());
  }
}

void narrow(Type type, std::span<const float> values, std::byte* elements) {
  switch (type) {
    case Type::kHalf:
      return narrow_each(values, elements, [](float value) { return half_format().narrow(value); });
    case Type::kBfloat16:
      return narrow_each(values, elements, [](float value) { return narrow_bfloat16(value); });
    case Type::kFloat:
      std::memcpy(elements, values.data(), values.size_bytes());
  }
}

std::vector<float> widened(Type type, const std::byte* elements, std::size_t count) {
  std::vector<float> values(count);
  widen(type, elements, values);
  return values;
}

std::vector<std::byte> narrowed(Type type, std::span<const float> values) {
  std::vector<std::byte> elements(values.size() * size_of(type));
  narrow(type, values, elements.data());
  return elements;
}

}  // namespace tutti::bert
