// The bit-level guarantees of reductions.

#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>

#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

class Arithmetic : public DeviceTest {
  ScopedSetting order_{"TUTTI_REPRODUCIBLE", "1"};  // for communicators that span hosts
};

/// All-reduces one vector from each rank and returns rank 0's result, which all others must share.
template <class T>
std::vector<T> all_reduce(const TestComm& world, const std::vector<std::vector<T>>& inputs,
                          ncclDataType_t type, ncclRedOp_t op) {
  const std::vector<Array<T>> arrays(inputs.begin(), inputs.end());
  world.each([&](int rank) {
    const Array<T>& array = arrays[rank];
    EXPECT_OK(ncclAllReduce(array.data(), array.data(), array.size(), type, op, world.comm(rank),
                            world.stream(rank)));
  });
  std::vector<T> result = arrays[0].read();
  for (const Array<T>& array : arrays)
    EXPECT_EQ(std::memcmp(array.read().data(), result.data(), result.size() * sizeof(T)), 0);
  return result;
}

TEST_F(Arithmetic, NarrowFloatsAccumulateInFp32) {
  constexpr std::uint16_t kOne = 0x3f80;
  constexpr std::uint16_t k256 = 0x4380;
  constexpr std::uint16_t k258 = 0x4381;  // rounding after each addition can give 256
  const std::vector<std::vector<std::uint16_t>> inputs{
      {k256, kOne, kOne}, {kOne, k256, kOne}, {kOne, kOne, k256}};
  EXPECT_THAT(all_reduce(TestComm(3), inputs, ncclBfloat16, ncclSum), Each(k258));
}

TEST_F(Arithmetic, IntegerAverageWrapsThenDividesTowardsZero) {
  const TestComm world(2);
  EXPECT_THAT(all_reduce<int>(world, {{-7, 7}, {0, 0}}, ncclInt32, ncclAvg), ElementsAre(-3, 3));
  EXPECT_THAT(all_reduce<std::uint8_t>(world, {{200}, {100}}, ncclUint8, ncclAvg), ElementsAre(22));
  EXPECT_THAT(all_reduce<std::int8_t>(world, {{-128}, {0}}, ncclInt8, ncclAvg), ElementsAre(-64));
}

/// All-reduces one of `values` from each rank, repeated to fill one piece and then several, and checks that
/// every element equals `expected`.
void expect_everywhere(const TestComm& world, ncclDataType_t type, ncclRedOp_t op,
                       const std::vector<double>& values, double expected) {
  const harness::Numbers numbers(type, world.fnuz());
  for (const std::size_t count : {3, 70'001}) {
    const auto repeated = [&](double value) {
      std::vector<std::byte> bytes(count * numbers.size());
      const harness::Bits bits = numbers.encode(value);
      for (std::size_t i = 0; i < count; ++i) numbers.store(bytes.data(), i, bits);
      return bytes;
    };
    const auto data =
        world.on_each_device([&](int rank) { return Array(repeated(values[rank % values.size()])); });
    world.each([&](int rank) {
      EXPECT_OK(ncclAllReduce(data[rank].data(), data[rank].data(), count, type, op, world.comm(rank),
                              world.stream(rank)));
    });
    const std::vector<std::byte> found = data.back().read();
    EXPECT_TRUE(found == repeated(expected))
        << harness::kTypeNames.at(type) << " gives " << numbers.decode(numbers.load(found.data(), 0));
  }
}

class AnyHosts : public DeviceTest, public ::testing::WithParamInterface<const char*> {};

TEST_P(AnyHosts, TheAverageOfEqualValuesIsThatValue) {
  const TestComm world(7, GetParam());
  for (const ncclDataType_t type :
       {ncclFloat8e5m2, ncclFloat8e4m3, ncclHalf, ncclBfloat16, ncclFloat, ncclDouble}) {
    for (const double value : {1.0, 1.5}) expect_everywhere(world, type, ncclAvg, {value}, value);
  }
}

TEST_P(AnyHosts, AnFp8AverageIsRoundedOnce) {
  const TestComm world(4, GetParam());
  // A quarter of each input is too small for the type.
  expect_everywhere(world, ncclFloat8e4m3, ncclAvg, {0x1p-9, 0x1p-9, 0x1p-9, 0x1p-9}, 0x1p-9);
  expect_everywhere(world, ncclFloat8e5m2, ncclAvg, {0x1p-16, 0x1p-16, 0x1p-16, 0x1p-16}, 0x1p-16);
  // The sum is too large for it.
  expect_everywhere(world, ncclFloat8e4m3, ncclAvg, {240, 240, 208, 208}, 224);
}

TEST_P(AnyHosts, PartialResultsDoNotOverflow) {
  for (const char* variant : {"auto", "tree", "double-tree", "hierarchical", "ring"}) {
    SCOPED_TRACE(variant);
    const ScopedSetting forced("TUTTI_ALGO", variant);
    const TestComm world(4, GetParam());
    expect_everywhere(world, ncclHalf, ncclSum, {40'000, 40'000, -40'000, -40'000}, 0);
    expect_everywhere(world, ncclHalf, ncclSum, {40'000, -40'000}, 0);
    expect_everywhere(world, ncclHalf, ncclProd, {0x1p10, 0x1p10, 0x1p-10, 0x1p-10}, 1);
    expect_everywhere(world, ncclFloat8e4m3, ncclSum, {240, 240, -240, -224}, 16);
  }
}

INSTANTIATE_TEST_SUITE_P(All, AnyHosts, ::testing::Values("a", "abc", "abcd", "aabb"),
                         [](const auto& hosts) { return hosts.param; });

TEST_F(Arithmetic, FloatAverageDoesNotOverflowOnTheWay) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  EXPECT_THAT(all_reduce<float>(TestComm(2), {{kLargest}, {kLargest}}, ncclFloat, ncclAvg),
              ElementsAre(kLargest));
}

TEST_F(Arithmetic, NanSpreadsThroughSumsAndLosesToExtremes) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const auto nan = ::testing::IsNan();
  const TestComm world(2);
  const std::vector<std::vector<float>> inputs{{kNan, 1, kNan, kInfinity}, {2, kNan, kNan, -kInfinity}};
  EXPECT_THAT(all_reduce(world, inputs, ncclFloat, ncclSum), Each(nan));
  EXPECT_THAT(all_reduce(world, inputs, ncclFloat, ncclMax), ElementsAre(2, 1, nan, kInfinity));
  EXPECT_THAT(all_reduce(world, inputs, ncclFloat, ncclMin), ElementsAre(2, 1, nan, -kInfinity));
  EXPECT_TRUE(std::signbit(all_reduce<float>(world, {{-0.0F}, {-0.0F}}, ncclFloat, ncclSum)[0]));
}

/// Rank 0's input is every bit pattern of the type, and rank 1's is partner(i).
template <class Code, class Partner>
void expect_reference_results(const TestComm& world, ncclDataType_t type, Partner partner) {
  const harness::Numbers& numbers = numbers_of(type, world.fnuz());
  std::vector<std::vector<Code>> inputs(2);
  for (unsigned i = 0; i < 0x10000; ++i) {
    inputs[0].push_back(static_cast<Code>(i));
    inputs[1].push_back(static_cast<Code>(partner(i)));
  }
  for (const ncclRedOp_t op : {ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg}) {
    const std::vector<Code> results = all_reduce(world, inputs, type, op);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Bits expected = numbers.reduce(op, std::array<Bits, 2>{inputs[0][i], inputs[1][i]}, {});
      if (std::isnan(numbers.decode(expected)) && std::isnan(numbers.decode(results[i]))) continue;
      ASSERT_EQ(results[i], expected)
          << "type " << type << ", op " << op << ": " << +inputs[0][i] << ", " << +inputs[1][i];
    }
  }
}

TEST_F(Arithmetic, EveryPairOfFp8Values) {
  const TestComm world(2);
  for (const ncclDataType_t type : {ncclFloat8e4m3, ncclFloat8e5m2}) {
    expect_reference_results<std::uint8_t>(world, type, [](unsigned i) { return i >> 8; });
  }
}

TEST_F(Arithmetic, EverySixteenBitFloat) {
  const TestComm world(2);
  for (const ncclDataType_t type : {ncclHalf, ncclBfloat16}) {
    expect_reference_results<std::uint16_t>(world, type,
                                            [](unsigned i) { return i ^ (i * 40503U >> 3 & 0x8fff); });
  }
}

TEST_F(Arithmetic, BitsDependOnNeitherSizeNorOffsetNorTransport) {
  constexpr std::ptrdiff_t kRow = 100;
  std::vector<std::uint16_t> first;
  for (const char* staged : {"0", "1"}) {
    const ScopedSetting transport("NCCL_P2P_DISABLE", staged);
    const TestComm world(4);
    for (const std::ptrdiff_t before : {0, 3, 5'001, 70'000, 2'000'003}) {
      std::mt19937 random(1);
      std::vector<std::vector<std::uint16_t>> inputs(4, std::vector<std::uint16_t>(before + kRow));
      for (auto& input : inputs)
        std::generate(input.end() - kRow, input.end(), [&] { return 0x3e00 + random() % 0x400; });
      const std::vector<std::uint16_t> result = all_reduce(world, inputs, ncclBfloat16, ncclSum);
      const std::vector<std::uint16_t> row(result.end() - kRow, result.end());
      if (first.empty()) first = row;
      EXPECT_EQ(row, first) << "at offset " << before;
    }
  }
}

TEST_F(Arithmetic, ADeviceScalarIsReadWhenTheCallRuns) {
  const TestComm world(2);
  const auto scalars = ascending_arrays(2, 1, 0.0F);
  const auto data = ascending_arrays(2, 10, 1.0F);
  std::array<ncclRedOp_t, 2> ops{};
  for (int rank = 0; rank < 2; ++rank) {
    ASSERT_OK(ncclRedOpCreatePreMulSum(&ops.at(rank), scalars[rank].data(), ncclFloat, ncclScalarDevice,
                                       world.comm(rank)));
  }
  scalars[0].write({10});
  scalars[1].write({100});
  world.each([&](int rank) {
    EXPECT_OK(ncclGroupStart());
    EXPECT_OK(ncclAllReduce(data[rank].data(), data[rank].data(), 10, ncclFloat, ops.at(rank),
                            world.comm(rank), world.stream(rank)));
    EXPECT_OK(ncclRedOpDestroy(ops.at(rank), world.comm(rank)));  // before the call is even launched
    EXPECT_OK(ncclGroupEnd());
  });
  EXPECT_THAT(data[1].read(), Each(210.0F));
}

}  // namespace
}  // namespace tutti::test
