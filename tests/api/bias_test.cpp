// All-reduce with a bias.

#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using Biases = DeviceTest;

TEST_F(Biases, AreAppliedWithTheOperatorInEveryTypeAtAnyOffset) {
  constexpr std::size_t kCount = 1'001;
  const std::vector<std::pair<ncclRedOp_t, std::function<double(double)>>> cases{
      {ncclSum, [](double bias) { return 4 + bias; }},
      {ncclProd, [](double bias) { return 3 * bias; }},
      {ncclMax, [](double bias) { return std::max(3.0, bias); }},
      {ncclMin, [](double bias) { return std::min(1.0, bias); }},
      {ncclAvg, [](double bias) { return 2 + bias; }}};
  const TestComm world(2);
  for (int type = 0; type < ncclNumTypes; ++type) {
    const harness::Numbers& numbers = numbers_of(static_cast<ncclDataType_t>(type), world.fnuz());
    // One byte of padding, then the input, which is 1 or 3, then the bias, which differs between ranks.
    const auto image = [&](int rank, const auto& first) {
      std::vector<std::byte> bytes(1 + 2 * kCount * numbers.size());
      for (std::size_t i = 0; i < kCount; ++i) {
        const auto bias = static_cast<double>((i + rank) % 5);
        numbers.store(&bytes[1], i, numbers.encode(first(bias)));
        numbers.store(&bytes[1], kCount + i, numbers.encode(bias));
      }
      return bytes;
    };
    for (const auto& entry : cases) {
      const ncclRedOp_t op = entry.first;
      const std::array arrays{Array(image(0, [](double) { return 1; })),
                              Array(image(1, [](double) { return 3; }))};
      world.each([&](int rank) {
        std::byte* data = arrays.at(rank).data() + 1;
        EXPECT_OK(ncclAllReduceWithBias(data, data, kCount, numbers.type(), op, world.comm(rank),
                                        world.stream(rank), data + kCount * numbers.size()));
      });
      for (const int rank : {0, 1})
        EXPECT_TRUE(arrays.at(rank).read() == image(rank, entry.second)) << type << ", " << op;
    }
  }
}

TEST_F(Biases, MayBeNullOrTheInputButNotTheOutput) {
  const TestComm world(1);
  const auto data = ascending_arrays(2, 3'000'001, 5);
  const auto reduce = [&](const int* bias) {
    return ncclAllReduceWithBias(data[0].data(), data[1].data(), data[0].size(), ncclInt, ncclSum,
                                 world.comm(0), nullptr, bias);
  };
  EXPECT_TRUE(failed_with(reduce(data[1].data()), ncclInvalidArgument, "acc and recvbuff overlap"));
  ASSERT_OK(reduce(nullptr));
  EXPECT_TRUE(data[1].read() == data[0].read());
  ASSERT_OK(reduce(data[0].data()));
  EXPECT_TRUE(data[1].read() == std::vector(data[0].size(), 10));
}

}  // namespace
}  // namespace tutti::test
