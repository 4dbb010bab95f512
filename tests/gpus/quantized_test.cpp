// The quantized all-reduce between GPUs.

#include <cmath>

#include "gpus/fixture.hpp"
#include "support/quantized_call.hpp"

namespace tutti::test {
namespace {

class QuantizedKernel : public OnEachGpu {
  SmallStaging small_staging_;
};

TEST_F(QuantizedKernel, StaysWithinTheBoundAndItsBuffers) {
  for (const char* staged : {"0", "1"}) {
    const ScopedSetting transport("NCCL_P2P_DISABLE", staged);
    const TestComm world(all_gpus());
    QuantizedCall(world, ncclBfloat16, 8, 40'000).run();  // takes several rounds
    QuantizedCall(world, ncclHalf, 4, 4'099).run(true);
    QuantizedCall(world, ncclFloat, 8, 211).run(false, 1);

    QuantizedCall extremes(world, ncclBfloat16, 4, 4 * std::size_t{TUTTI_QUANTIZED_BLOCK});
    extremes.change_inputs([](int rank, std::size_t i, double value) {
      if (rank == 1 && i < 3) return double{std::array{NAN, INFINITY, -INFINITY}.at(i)};
      return std::ldexp(value, std::array{0, 0, 120, -126}.at(i / TUTTI_QUANTIZED_BLOCK));
    });
    extremes.run();
  }
}

TEST_F(QuantizedKernel, ReplaysInAGraph) {
  const TestComm world(all_gpus());
  const auto in = arrays_of(world, 5'000, 0.0F);
  const auto out = arrays_of(world, 5'000, 0.0F);
  const auto graphs = world.on_each_device([&](int rank) {
    harness::begin_capture(world.stream(rank));
    EXPECT_OK(tuttiAllReduceQuantized(in[rank].data(), out[rank].data(), 5'000, ncclFloat, 4,
                                      world.comm(rank), world.stream(rank)));
    return harness::end_capture(world.stream(rank))();
  });
  for (const float value : {1.0F, -3.0F}) {
    for (const Array<float>& array : in) array.write(std::vector(5'000, value));
    world.each([&](int rank) { graphs[rank](world.stream(rank)); });
    for (const Array<float>& array : out)
      EXPECT_THAT(array.read(), ::testing::Each(value * static_cast<float>(world.size())));
  }
}

}  // namespace
}  // namespace tutti::test
