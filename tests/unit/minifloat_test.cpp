// Conversions of half, bfloat16 and fp8, against the harness's reference.
#include "support/minifloat.hpp"

#include <cmath>
#include <limits>

#include "support/trial.hpp"

namespace tutti::test {
namespace {

/// Every code, and the floats on and next to each boundary between two codes.
template <class Widen, class Narrow>
void expect_reference_conversions(const harness::Numbers& numbers, Widen widen, Narrow narrow) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (std::uint32_t code = 0; code < 1U << (8 * numbers.size()); ++code) {
    const auto value = static_cast<float>(numbers.decode(code));
    if (std::isnan(value)) {
      ASSERT_TRUE(std::isnan(widen(code))) << code;
      ASSERT_TRUE(std::isnan(numbers.decode(narrow(value)))) << code;
      continue;
    }
    ASSERT_EQ(bits_of(widen(code)), bits_of(value)) << code;
    const auto next =
        static_cast<float>(numbers.decode(code + 1 < 1U << (8 * numbers.size()) ? code + 1 : code));
    const float middle = std::isfinite(next) ? value / 2 + next / 2 : value * 1.0625F;
    for (const float probe : {value, middle, std::nextafter(middle, kInfinity),
                              std::nextafter(middle, -kInfinity), value * 1e3F, value / 1e3F}) {
      ASSERT_EQ(narrow(probe), numbers.encode(probe)) << probe;
    }
  }
}

void expect_reference_conversions(const harness::Numbers& numbers, Minifloat format) {
  expect_reference_conversions(
      numbers, [&](std::uint32_t code) { return format.widen(code); },
      [&](float value) { return format.narrow(value); });
}

TEST(Minifloat, Half) { expect_reference_conversions(numbers_of(ncclHalf), half_format()); }

TEST(Minifloat, Bfloat16) {
  expect_reference_conversions(numbers_of(ncclBfloat16), widen_bfloat16, narrow_bfloat16);
}

TEST(Minifloat, Fp8InBothEncodings) {
  expect_reference_conversions(numbers_of(ncclFloat8e4m3), fp8_format(Fp8::kE4M3));
  expect_reference_conversions(numbers_of(ncclFloat8e5m2), fp8_format(Fp8::kE5M2));
  expect_reference_conversions(numbers_of(ncclFloat8e4m3, true), fp8_format(Fp8::kE4M3Fnuz));
  expect_reference_conversions(numbers_of(ncclFloat8e5m2, true), fp8_format(Fp8::kE5M2Fnuz));
}

TEST(Reference, HasThePublishedLargestValues) {
  EXPECT_EQ(numbers_of(ncclHalf).decode(0x7bff), 65504);
  EXPECT_EQ(numbers_of(ncclFloat8e4m3).decode(0x7e), 448);
  EXPECT_EQ(numbers_of(ncclFloat8e5m2).decode(0x7b), 57344);
  EXPECT_EQ(numbers_of(ncclFloat8e4m3, true).decode(0x7f), 240);
  EXPECT_EQ(numbers_of(ncclFloat8e5m2, true).decode(0x7f), 57344);
}

}  // namespace
}  // namespace tutti::test
