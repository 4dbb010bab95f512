// Loads and stores of one quantization block by one thread: as elements in the user's buffers, and as codes
// in staging. The element type and the bits are run-time switches here, so that the rest is compiled once.
//
// A slot holds a row with the first 16 bytes of codes of each block, with 8 bits a row with the second 16,
// and then a row of scales. Adjacent threads have adjacent blocks, so each access of a warp is contiguous.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "algorithms/quantized/quantizer.hpp"
#include "device/arithmetic.hpp"
#include "device/copy.hpp"

namespace tutti {

template <Context Ctx>
class BlockIo {
 public:
  TUTTI_DEVICE BlockIo(Ctx& ctx, const QuantizedAllReduce& call) : ctx_(ctx), call_(call) {}

  /// The block at offset `at` of the input. Elements past the end are 0.
  [[nodiscard]] TUTTI_DEVICE BlockValues load_input(std::uint64_t at) const {
    return with_codec([&]<class Codec>(Codec) TUTTI_INLINE {
      const Source from{call_.work.in + at, clip(at, sizeof(Elements<Codec>), call_.work.bytes)};
      const auto elements = std::bit_cast<Elements<Codec>>(load_units<Units<Codec>>(from));
      BlockValues values;  // not outside: clang 21 for AMD miscompiles a lambda that captures a return value
      TUTTI_UNROLL
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = Codec::widen(elements[i]);
      return values;
    });
  }

  TUTTI_DEVICE void store_output(std::uint64_t at, const BlockValues& values) const {
    with_codec([&]<class Codec>(Codec) TUTTI_INLINE {
      Elements<Codec> elements;
      TUTTI_UNROLL
      for (std::size_t i = 0; i < values.size(); ++i) elements[i] = Codec::narrow(values[i]);
      store_units({call_.work.out + at, clip(at, sizeof elements, call_.work.bytes)},
                  std::bit_cast<Units<Codec>>(elements));
    });
  }

  /// Stores `block` at position `index` of a slot.
  TUTTI_DEVICE void send(std::byte* slot, std::uint32_t index, const QuantizedBlock& block) const {
    auto rows = std::bit_cast<CodeRows>(block.codes);
    if (call_.quantization.bits == 4) {
      TUTTI_UNROLL
      for (std::size_t i = 0; i < rows[0].size(); ++i) rows[0][i] |= rows[1][i] << 4;
    } else {
      ctx_.template store<CacheHint::kCached>(slot + code_offset(1, index), std::bit_cast<Unit>(rows[1]));
    }
    ctx_.template store<CacheHint::kCached>(slot + code_offset(0, index), std::bit_cast<Unit>(rows[0]));
    ctx_.template store<CacheHint::kCached>(slot + scale_offset(index), block.scale);
  }

  [[nodiscard]] TUTTI_DEVICE QuantizedBlock receive(const std::byte* slot, std::uint32_t index) const {
    const auto load_row = [&](std::uint32_t row) TUTTI_INLINE {
      return std::bit_cast<Words>(
          ctx_.template load<CacheHint::kStreaming, Unit>(slot + code_offset(row, index)));
    };
    const auto scale =
        ctx_.template load<CacheHint::kStreaming, Quantization::Scale>(slot + scale_offset(index));
    CodeRows rows{load_row(0)};
    if (call_.quantization.bits == 4) {
      TUTTI_UNROLL
      for (std::size_t i = 0; i < rows[0].size(); ++i) {
        rows[1][i] = rows[0][i] >> 4 & kLowNibbles;
        rows[0][i] &= kLowNibbles;
      }
    } else {
      rows[1] = load_row(1);
    }
    return {std::bit_cast<decltype(QuantizedBlock::codes)>(rows), scale};
  }

 private:
  using Words = std::array<std::uint32_t, 4>;
  using CodeRows = std::array<Words, 2>;
  /// One access of 16 bytes.
  using Unit = std::conditional_t<Ctx::kSingleThread, Words, typename Ctx::Pack>;

  template <class Codec>
  using Elements = std::array<typename Codec::Stored, Quantization::kBlockElements>;
  template <class Codec>
  using Units = std::array<Unit, sizeof(Elements<Codec>) / sizeof(Unit)>;

  static constexpr std::uint32_t kUnitBytes = sizeof(Unit);
  static constexpr std::uint32_t kLowNibbles = 0x0f0f0f0f;

  [[nodiscard]] TUTTI_DEVICE std::uint32_t code_offset(std::uint32_t row, std::uint32_t index) const {
    return (row * call_.piece_blocks + index) * kUnitBytes;
  }
  [[nodiscard]] TUTTI_DEVICE std::uint32_t scale_offset(std::uint32_t index) const {
    return call_.piece_blocks * call_.quantization.code_bytes() + index * sizeof(Quantization::Scale);
  }

  template <class Body>
  TUTTI_DEVICE auto with_codec(Body body) const {  // NOLINT(modernize-use-nodiscard): it may be void
    const Element element = call_.work.arithmetic.element;
    if (element == Element::kBfloat16) return body(Bfloat16Codec<Ctx>{});
    if (element == Element::kHalf) return body(HalfCodec<Ctx>{});
    return body(NativeCodec<float, std::uint32_t>{});
  }

  // A warp's accesses to a user's buffer are a block apart, and need the cache to combine them. Spans that
  // are short or unaligned go byte by byte.
  template <class Array>
  [[nodiscard]] TUTTI_DEVICE Array load_units(Source from) const {
    Array units;
    if (from.bytes == sizeof units && is_aligned(from.data, Ctx::kPackAlignment)) {
      TUTTI_UNROLL
      for (std::size_t i = 0; i < units.size(); ++i)
        units[i] = ctx_.template load<CacheHint::kCached, Unit>(from.data + i * kUnitBytes);
      return units;
    }
    std::array<std::uint64_t, sizeof units / 8> words;
    TUTTI_UNROLL
    for (std::size_t i = 0; i < words.size(); ++i)
      words[i] = load_bytes(from.data + 8 * i, clip(8 * i, 8, from.bytes));
    return std::bit_cast<Array>(words);
  }

  template <class Array>
  TUTTI_DEVICE void store_units(Sink to, const Array& units) const {
    if (to.bytes == sizeof units && is_aligned(to.data, Ctx::kPackAlignment)) {
      TUTTI_UNROLL
      for (std::size_t i = 0; i < units.size(); ++i)
        ctx_.template store<CacheHint::kCached>(to.data + i * kUnitBytes, units[i]);
      return;
    }
    const auto words = std::bit_cast<std::array<std::uint64_t, sizeof units / 8>>(units);
    TUTTI_UNROLL
    for (std::size_t i = 0; i < words.size(); ++i)
      store_bytes(to.data + 8 * i, clip(8 * i, 8, to.bytes), words[i]);
  }

  Ctx& ctx_;
  const QuantizedAllReduce& call_;
};

}  // namespace tutti
