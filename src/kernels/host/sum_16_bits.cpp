#include "kernels/host/sum_16_bits.hpp"

#if defined(__x86_64__)

#include <immintrin.h>

#include <algorithm>

// Every CPU with AVX2 has F16C.
#define TUTTI_AVX2 gnu::target("avx2,f16c")

namespace tutti {
namespace {

// NOLINTBEGIN(portability-simd-intrinsics)

/// The 16 elements of 32 bytes, in an order that only their format knows.
struct Floats {
  __m256 first;
  __m256 second;
};

/// Replaces each NaN with the one that narrows to 0x7fff, as in support/minifloat.hpp.
[[TUTTI_AVX2]] __m256 with_one_nan(__m256 values, __m256 original) {
  return _mm256_blendv_ps(values, _mm256_castsi256_ps(_mm256_set1_epi32(0x7fffffff)),
                          _mm256_cmp_ps(original, original, _CMP_UNORD_Q));
}

struct HalfFormat {
  [[TUTTI_AVX2]] static Floats load(const std::byte* from) {
    const auto* codes = reinterpret_cast<const __m128i*>(from);
    return {_mm256_cvtph_ps(_mm_loadu_si128(codes)), _mm256_cvtph_ps(_mm_loadu_si128(codes + 1))};
  }
  [[TUTTI_AVX2]] static __m128i narrow(__m256 values) {
    return _mm256_cvtps_ph(with_one_nan(values, values), _MM_FROUND_TO_NEAREST_INT);
  }
  [[TUTTI_AVX2]] static void store(std::byte* to, const Floats& values) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                        _mm256_set_m128i(narrow(values.second), narrow(values.first)));
  }
};

/// Floats::first has the even elements, which needs no shuffle.
struct Bfloat16Format {
  [[TUTTI_AVX2]] static Floats load(const std::byte* from) {
    const __m256i pairs = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
    return {_mm256_castsi256_ps(_mm256_slli_epi32(pairs, 16)),
            _mm256_castsi256_ps(_mm256_and_si256(pairs, _mm256_set1_epi32(-0x10000)))};
  }
  /// Rounds to nearest even, into the upper half of each value.
  [[TUTTI_AVX2]] static __m256i narrow(__m256 values) {
    const __m256i bits = _mm256_castps_si256(values);
    const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    const __m256i rounded = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), odd);
    return _mm256_castps_si256(with_one_nan(_mm256_castsi256_ps(rounded), values));
  }
  [[TUTTI_AVX2]] static void store(std::byte* to, const Floats& values) {
    constexpr int kOddElements = 0xaa;
    const __m256i even = _mm256_srli_epi32(narrow(values.first), 16);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                        _mm256_blend_epi16(even, narrow(values.second), kOddElements));
  }
};

// NOLINTEND(portability-simd-intrinsics)

/// The loop is too long for the CPU to run far enough ahead to a peer's cache lines by itself.
constexpr std::size_t kPrefetchBytes = 2048;
constexpr std::size_t kLineBytes = 64;

void prefetch(std::span<const WeightedSource> sources, std::size_t from, std::size_t to) {
  for (const WeightedSource source : sources) {
    for (std::size_t at = from; at < to; at += kLineBytes) __builtin_prefetch(source.data + at);
  }
}

template <class Format>
[[TUTTI_AVX2]] Floats load_weighted(WeightedSource source, std::size_t at) {
  const Floats values = Format::load(source.data + at);
  return {values.first * source.weight, values.second * source.weight};
}

template <class Format>
[[TUTTI_AVX2, gnu::flatten]] std::size_t sum_vectors(std::span<const WeightedSource> sources,
                                                     std::span<std::byte> out) {
  const WeightedSource first = sources.front();
  std::size_t at = 0;
  for (; at + sizeof(__m256i) <= out.size(); at += sizeof(__m256i)) {
    if (at % kPrefetchBytes == 0)
      prefetch(sources, at == 0 ? 0 : at + kPrefetchBytes, std::min(at + 2 * kPrefetchBytes, out.size()));
    Floats total = load_weighted<Format>(first, at);
    for (const WeightedSource source : sources.subspan(1)) {
      const Floats term = load_weighted<Format>(source, at);
      total = {total.first + term.first, total.second + term.second};
    }
    Format::store(&out[at], total);
  }
  return at;
}

}  // namespace

std::size_t sum_16_bit_floats(VectorUnit unit, Element element, std::span<const WeightedSource> sources,
                              std::span<std::byte> out) {
  if (unit == VectorUnit::kBaseline) return 0;
  return element == Element::kHalf ? sum_vectors<HalfFormat>(sources, out)
                                   : sum_vectors<Bfloat16Format>(sources, out);
}

}  // namespace tutti

#else

std::size_t tutti::sum_16_bit_floats(VectorUnit /*unit*/, Element /*element*/,
                                     std::span<const WeightedSource> /*sources*/,
                                     std::span<std::byte> /*out*/) {
  return 0;
}

#endif
