// Collectives whose input and output overlap, but not in the way that is in place.

#include <numeric>

#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using Aliasing = DeviceTest;

TEST_F(Aliasing, AReduceScatterMayWriteToTheStartOfItsInput) {
  const TestComm world(2);
  const std::vector<float> input{0, 1, 2, 3, 4, 5, 6, 7};
  const std::array data{Array(input), Array(input)};
  world.each([&](int rank) {
    float* const buffer = data.at(rank).data();
    EXPECT_OK(ncclReduceScatter(buffer, buffer, 4, ncclFloat, ncclSum, world.comm(rank), world.stream(rank)));
  });
  EXPECT_THAT(data[0].read(), ::testing::ElementsAre(0, 2, 4, 6, 4, 5, 6, 7));
  EXPECT_THAT(data[1].read(), ::testing::ElementsAre(8, 10, 12, 14, 4, 5, 6, 7));
}

/// What `rank`'s buffer holds after a call with its input at `in` and its output at `out`.
std::vector<int> expected_buffer(const Case& call, int rank, const std::vector<std::vector<int>>& before,
                                 int in, int out) {
  std::vector<int> after = before[rank];
  for (const harness::Segment& segment : harness::layout_of(call, rank).segments) {
    for (std::size_t i = 0; i < segment.count; ++i) {
      int sum = 0;
      for (int source = 0; source < call.ranks; ++source) {
        if (segment.source == source || segment.source == harness::Segment::kReduction)
          sum += before[source][in + segment.in + i];
      }
      after[out + segment.out + i] = sum;
    }
  }
  return after;
}

TEST_F(Aliasing, AnyOverlapGivesTheResultOfSeparateBuffersAndWritesOnlyTheOutput) {
  constexpr int kRanks = 3;
  const TestComm world(kRanks);
  for (const Pattern pattern :
       {Pattern::kAllReduce, Pattern::kAllGather, Pattern::kReduceScatter, Pattern::kBroadcast,
        Pattern::kReduce, Pattern::kGather, Pattern::kScatter, Pattern::kAllToAll}) {
    for (const int count : {5, 9'000}) {
      for (const int shift : {0, 1, -2, count + 1, -count}) {
        const Case call{pattern, static_cast<std::size_t>(count), ncclInt, ncclSum, 1, kRanks};
        const int in = count;
        const int out = in + shift;
        std::vector<std::vector<int>> before(kRanks, std::vector<int>(6 * call.count));
        std::vector<Array<int>> data;
        for (int rank = 0; rank < kRanks; ++rank) {
          std::iota(before[rank].begin(), before[rank].end(), rank * 1'000'000);
          data.emplace_back(before[rank]);
        }
        world.each([&](int rank) {
          harness::Api{}.issue(call, sizeof(int),
                               {.comm = world.comm(rank),
                                .rank = rank,
                                .stream = world.stream(rank),
                                .in = reinterpret_cast<std::byte*>(data[rank].data() + in),
                                .out = reinterpret_cast<std::byte*>(data[rank].data() + out)});
        });
        for (int rank = 0; rank < kRanks; ++rank) {
          EXPECT_TRUE(data[rank].read() == expected_buffer(call, rank, before, in, out))
              << name_of(pattern) << " of " << count << ", shifted by " << shift << ", on rank " << rank;
        }
      }
    }
  }
}

}  // namespace
}  // namespace tutti::test
