// The quantized all-reduce (tutti/quantized.h): its error bound, its bits, and its failures.

#include <tutti/batch.h>

#include <cmath>
#include <limits>

#include "support/faults.hpp"
#include "support/quantized_call.hpp"
#include "support/temporary_file.hpp"
#include "support/traces.hpp"

namespace tutti::test {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsNan;

class Quantized : public DeviceTest {
 protected:
  static constexpr std::size_t kBlock = TUTTI_QUANTIZED_BLOCK;
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  /// Calls `body(world, type, bits)` for each type and width, in one-shot and in two-shot.
  template <class Body>
  static void for_each_format(Body body, const std::vector<int>& rank_counts = {2, 3}) {
    for (const int ranks : rank_counts) {
      const TestComm world(ranks);
      for (const ncclDataType_t type : {ncclBfloat16, ncclHalf, ncclFloat}) {
        for (const int bits : {8, 4}) body(world, type, bits);
      }
    }
  }

  static double largest_of(ncclDataType_t type) {
    return numbers_of(type).decode(numbers_of(type).encode(kInfinity) - 1);
  }

  static ncclResult_t reduce(const TestComm& world, int rank, const Array<float>& data, int bits) {
    return tuttiAllReduceQuantized(data.data(), data.data(), data.size(), ncclFloat, bits, world.comm(rank),
                                   world.stream(rank));
  }
};

TEST_F(Quantized, StaysWithinTheBoundAtAnyCountAlignmentAndNumberOfRanks) {
  for_each_format(
      [](const TestComm& world, ncclDataType_t type, int bits) {
        for (const std::size_t count : {1, 33, 9'001}) {
          const QuantizedCall call(world, type, bits, count);
          EXPECT_TRUE(call.run(count == 33) == call.run(count != 33, count == 1 ? 4 : 1));
        }
      },
      {1, 2, 3, 4, 5, 8});
}

// Uniform noise within half a step has a deviation of step / sqrt(12). A normal block's largest magnitude has
// a root mean square of 2.39, and two-shot doubles the variance.
TEST_F(Quantized, ErrsAsMuchAsRoundingToTheNearestStep) {
  SKIP_ACROSS_HOSTS();
  for_each_format([](const TestComm& world, ncclDataType_t type, int bits) {
    const QuantizedCall call(world, type, bits, 20'000);
    const double expected = 2.39 / (bits == 8 ? 127 : 7) / std::sqrt(world.size() == 2 ? 12 : 6);
    EXPECT_NEAR(call.reference().relative_error(call.run()), expected, 0.07 * expected) << type;
  });
}

TEST_F(Quantized, KeepsTheErrorOfAnOutlierInItsBlock) {
  for_each_format([](const TestComm& world, ncclDataType_t type, int bits) {
    QuantizedCall call(world, type, bits, 100 * kBlock);
    call.change_inputs([&](int rank, std::size_t i, double value) {
      return i % 97 == 0 && rank == static_cast<int>(i % 2) ? value * largest_of(type) / 8 : value;
    });
    call.run();
  });
}

TEST_F(Quantized, CoversEveryExponentFromTheSmallestSubnormal) {
  for_each_format([](const TestComm& world, ncclDataType_t type, int bits) {
    const int lowest = std::ilogb(numbers_of(type).decode(1));
    const int highest = std::ilogb(largest_of(type));
    QuantizedCall call(world, type, bits, kBlock * static_cast<std::size_t>(highest - lowest));
    call.change_inputs([&](int, std::size_t i, double value) {
      return std::ldexp(std::tanh(value), lowest + static_cast<int>(i / kBlock));
    });
    call.run();
  });
}

TEST_F(Quantized, KeepsZerosAndTheExtremesOfEachTypeExact) {
  for_each_format([](const TestComm& world, ncclDataType_t type, int bits) {
    const double largest = largest_of(type);
    const double tiny = std::max(numbers_of(type).decode(1), 0x1p-133);
    const std::array extremes{0.0, largest, -largest, tiny, -tiny};
    const auto wanted = [&](std::size_t i) { return i % 3 == 0 ? extremes.at(i / kBlock) : 0; };
    QuantizedCall call(world, type, bits, kBlock * extremes.size());
    call.change_inputs([&](int rank, std::size_t i, double) { return rank == 1 ? wanted(i) : 0; });
    const auto result = call.run();
    for (std::size_t i = 0; i < kBlock * extremes.size(); ++i)
      ASSERT_EQ(call.value(result, i), wanted(i)) << type << ", " << bits << " bits, element " << i;
  });
}

TEST_F(Quantized, KeepsNanAndInfinitiesInTheirElements) {
  for_each_format([](const TestComm& world, ncclDataType_t type, int bits) {
    // What ranks 0 and 1 have in one element of a block. The last block has nothing finite.
    const double nan = std::nan("");
    const std::vector<std::array<double, 2>> cases{{nan, 1},
                                                   {1, -nan},
                                                   {kInfinity, 1},
                                                   {1, -kInfinity},
                                                   {kInfinity, nan},
                                                   {kInfinity, -kInfinity},
                                                   {kInfinity, kInfinity}};
    QuantizedCall call(world, type, bits, kBlock * cases.size());
    call.change_inputs([&](int rank, std::size_t i, double value) {
      const std::size_t block = i / kBlock;
      const bool chosen = i % kBlock == 5 * block || block + 1 == cases.size();
      return chosen && rank < 2 ? cases[block].at(rank) : value;
    });
    call.run();
  });
}

TEST_F(Quantized, GivesInfinityOnlyWhereTheSumOverflows) {
  for_each_format([](const TestComm& world, ncclDataType_t type, int bits) {
    QuantizedCall call(world, type, bits, kBlock);
    call.change_inputs([&](int, std::size_t i, double) {
      return largest_of(type) * std::array{0.7, -0.7, 0.1, 0.0}.at(i % 4);
    });
    const auto result = call.run();
    EXPECT_EQ(call.value(result, 0), kInfinity);
    EXPECT_EQ(call.value(result, 1), -kInfinity);
    EXPECT_TRUE(std::isfinite(call.value(result, 2)));
  });
}

TEST_F(Quantized, GivesBitsThatDependOnNeitherGridTransportNorPosition) {
  SKIP_ACROSS_HOSTS();
  constexpr std::size_t kCount = 150'000;
  constexpr std::size_t kSkipped = 1'001 * kBlock;
  for (const int ranks : {2, 3}) {
    const TestComm world(ranks);
    const QuantizedCall whole(world, ncclBfloat16, 4, kCount);
    const auto expected = whole.run();
    for (const auto& [name, value] :
         {std::pair{"NCCL_MAX_CTAS", "1"}, {"NCCL_BUFFSIZE", "4096"}, {"NCCL_P2P_DISABLE", "1"}}) {
      const TestComm other = world_with(name, value, ranks);
      EXPECT_TRUE(QuantizedCall(other, ncclBfloat16, 4, kCount).run() == expected) << name;
      QuantizedCall(other, ncclFloat, 8, kCount).run(true);
    }

    QuantizedCall tail(world, ncclBfloat16, 4, kCount - kSkipped);
    tail.change_inputs(
        [&](int rank, std::size_t i, double) { return whole.value(whole.input(rank), kSkipped + i); });
    EXPECT_TRUE(std::ranges::equal(tail.run(), std::span(expected).subspan(2 * kSkipped)));
  }
}

// Each host after the first adds just under half a unit in the last place, which a partial sum would drop.
TEST_F(Quantized, StaysWithinTheBoundAcrossHosts) {
  for (const std::string hosts : {"aabb", "abcdefgh"}) {
    const TestComm world(static_cast<int>(hosts.size()), hosts);
    for (const int bits : {8, 4}) {
      QuantizedCall call(world, ncclBfloat16, bits, 300'001);
      call.run();
      call.change_inputs([&](int rank, std::size_t i, double) {
        return static_cast<std::size_t>(rank) == i / kBlock % hosts.size() ? 1 : 0x1.fep-9;
      });
      call.run();
    }
  }
}

TEST_F(Quantized, KeepsItsPlaceInGroupsAndBatches) {
  SKIP_ACROSS_HOSTS();
  // In 4 bits the second element is lost, and a plain sum keeps it.
  static const std::vector<float> kInput{7, 0.25F};
  const TestComm world = world_with("TUTTI_BATCH", "graph", 2);
  const auto body = [](void* const* buffers, void* user, tuttiStream_t stream) {
    auto* const comm = static_cast<ncclComm_t>(user);
    ncclGroupStart();
    ncclAllReduce(buffers[0], buffers[0], 2, ncclFloat, ncclSum, comm, stream);
    tuttiAllReduceQuantized(buffers[1], buffers[1], 2, ncclFloat, 4, comm, stream);
    tuttiAllReduceQuantized(nullptr, nullptr, 0, ncclFloat, 8, comm, stream);
    ncclAllReduce(buffers[2], buffers[2], 2, ncclFloat, ncclSum, comm, stream);
    return ncclGroupEnd();
  };
  const auto data =
      world.on_each_device([](int) { return std::array{Array(kInput), Array(kInput), Array(kInput)}; });
  std::array<tuttiBatch_t, 2> batches{};
  world.each([&](int rank) {
    const std::array<void*, 3> buffers{data[rank][0].data(), data[rank][1].data(), data[rank][2].data()};
    EXPECT_OK(body(buffers.data(), world.comm(rank), world.stream(rank)));
    ASSERT_OK(
        tuttiBatchCreate(&batches.at(rank), world.comm(rank), body, world.comm(rank), buffers.data(), 3));
    for (int launch = 0; launch < 3; ++launch)
      EXPECT_OK(tuttiBatchLaunch(batches.at(rank), world.stream(rank)));
  });
  for (const int rank : {0, 1}) {
    EXPECT_OK(tuttiBatchDestroy(batches.at(rank)));
    EXPECT_EQ(data[rank][0].read(), (std::vector<float>{112, 4}));
    EXPECT_EQ(data[rank][1].read(), (std::vector<float>{112, 0}));
    EXPECT_EQ(data[rank][2].read(), (std::vector<float>{112, 4}));
  }
}

TEST_F(Quantized, TakesBuffersThatOverlap) {
  const TestComm world(2);
  const auto data = ascending_arrays(2, 10'001, 1.0F);
  world.each([&](int rank) {
    EXPECT_OK(tuttiAllReduceQuantized(data[rank].data(), data[rank].data() + 1, 10'000, ncclFloat, 8,
                                      world.comm(rank), world.stream(rank)));
  });
  std::vector<float> expected(10'001, 3);
  expected[0] = 2;
  EXPECT_TRUE(data[1].read() == expected);
}

TEST_F(Quantized, RefusesOtherTypesWidthsAndNullBuffers) {
  const TestComm world(1);
  const Array<float> data(4, 1);
  const auto call = [&](float* out, ncclDataType_t type, int bits) {
    return tuttiAllReduceQuantized(data.data(), out, 2, type, bits, world.comm(0), world.stream(0));
  };
  EXPECT_TRUE(failed_with(call(data.data(), ncclDouble, 8), ncclInvalidArgument, "bfloat16, not double"));
  EXPECT_TRUE(failed_with(call(data.data(), ncclNumTypes, 8), ncclInvalidArgument, "datatype 12"));
  EXPECT_TRUE(failed_with(call(data.data(), ncclFloat, 16), ncclInvalidArgument, "bits is 16, not 8 or 4"));
  EXPECT_TRUE(failed_with(call(nullptr, ncclFloat, 8), ncclInvalidArgument, "recvbuff is NULL"));
  for (const int op : {6, 7}) {  // the library's own numbers for the two widths
    EXPECT_EQ(ncclAllReduce(data.data(), data.data(), 2, ncclFloat, static_cast<ncclRedOp_t>(op),
                            world.comm(0), world.stream(0)),
              ncclInvalidArgument);
  }
}

TEST_F(Quantized, ReportsRanksThatDisagreeOnTheBitsAndLeavesNan) {
  for (const bool other_is_plain : {false, true}) {
    const TestComm world(2);
    const auto data = ascending_arrays(2, 100'000, 1.0F);
    world.each([&](int rank) {
      float* const own = data[rank].data();
      const ncclResult_t returned =
          rank == 1 && other_is_plain
              ? ncclAllReduce(own, own, data[1].size(), ncclFloat, ncclSum, world.comm(1), world.stream(1))
              : reduce(world, rank, data[rank], rank == 0 ? 8 : 4);
      for (const char* phrase :
           {"sum in 8 bits) on rank 0", other_is_plain ? "sum) on rank 1" : "4 bits) on rank 1"})
        EXPECT_TRUE(failed_with(final_result(world, rank, returned), ncclInvalidUsage, phrase));
    });
    for (const Array<float>& array : data) EXPECT_THAT(array.read(), Each(IsNan()));
  }
}

TEST_F(Quantized, TimesOutWithoutAPeerAndLeavesNan) {
  const TestComm world = world_with("TUTTI_TIMEOUT", "1", 3);
  const Array<float> data(10'000, 1);
  EXPECT_TRUE(failed_with(final_result(world, 0, reduce(world, 0, data, 4)), ncclTimeout, "sum in 4 bits"));
  EXPECT_THAT(data.read(), Each(IsNan()));
}

TEST_F(Quantized, IsNamedInTheFlightRecorderAndInTraces) {
  const TemporaryFile place("traces");
  const std::string name = "AllReduce(count 1000, half, sum in 8 bits)";
  {
    const TestComm world = world_with("TUTTI_TRACE", place.folder.c_str(), 3);
    QuantizedCall(world, ncclHalf, 8, 1'000).run();
    EXPECT_THAT(world.dump_value(0, "recentCalls"), HasSubstr("collective 1, " + name));
  }
  const auto events = launches_in(trace_file(place.folder, 1));
  ASSERT_EQ(events.size(), 1U);
  EXPECT_EQ(events[0]["args"]["call"], name);
  EXPECT_EQ(events[0]["args"]["number"], 1);
}

}  // namespace
}  // namespace tutti::test
