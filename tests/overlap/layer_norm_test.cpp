// The all-reduce that ends in a LayerNorm.

#include <fmt/core.h>
#include <tutti/overlap.h>

#include <cmath>
#include <deque>
#include <numeric>
#include <random>

#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using LayerNorms = DeviceTest;
using Bytes = std::vector<std::byte>;
using Reals = std::vector<double>;

/// Every input is a multiple of 1/4 whose sums are exact in all types.
class NormProblem {
 public:
  static constexpr float kEpsilon = 0.25F;

  /// `bare` omits the optional arguments, and writes the result over the matrix instead of the residual.
  NormProblem(int ranks, ncclDataType_t type, std::size_t rows, std::size_t columns, bool bare = false)
      : numbers_(numbers_of(type)), rows_(rows), columns_(columns), bare_(bare) {
    for (int rank = 0; rank < ranks; ++rank) partials_.push_back(draw(rows * columns));
  }

  struct Rank {
    Array<std::byte> matrix, residual, bias, scale, shift;
    tuttiLayerNorm_t norm{};
  };

  [[nodiscard]] Rank upload(int rank) const {
    const auto array = [&](const Reals& values) { return Array(encode(values)); };
    Rank own{array(partials_[rank]), array(residual_), array(bias_), array(scale_), array(shift_)};
    own.norm = {own.residual.data(), own.bias.data(),  own.residual.data(),
                own.scale.data(),    own.shift.data(), kEpsilon};
    if (bare_) own.norm = {.out = own.matrix.data(), .scale = own.scale.data(), .epsilon = kEpsilon};
    return own;
  }

  ncclResult_t call(const Rank& own, ncclComm_t comm, tuttiStream_t stream) const {
    return tuttiAllReduceLayerNorm(own.matrix.data(), rows_, columns_, numbers_.type(), &own.norm, comm,
                                   stream);
  }

  /// The result, which must be the same on all ranks.
  [[nodiscard]] Bytes solve(bool default_stream = false) const {
    const TestComm world(static_cast<int>(partials_.size()));
    std::deque<Rank> ranks;
    for (int rank = 0; rank < world.size(); ++rank) ranks.push_back(upload(rank));
    world.each([&](int rank) {
      EXPECT_OK(call(ranks[rank], world.comm(rank), default_stream ? nullptr : world.stream(rank)));
    });
    const auto result_of = [&](const Rank& own) { return (bare_ ? own.matrix : own.residual).read(); };
    for (const Rank& own : ranks) EXPECT_TRUE(result_of(own) == result_of(ranks[0]));
    return result_of(ranks[0]);
  }

  [[nodiscard]] ::testing::AssertionResult is_solved_by(const Bytes& result) const {
    const double tolerance = std::max(std::ldexp(1, -numbers_.digits()), 1e-5) * 1.1;
    for (std::size_t row = 0; row < rows_; ++row) {
      const Reals expected = normalised(row);
      for (std::size_t i = 0; i < columns_; ++i) {
        const double actual = numbers_.decode(numbers_.load(result.data(), row * columns_ + i));
        if (std::abs(actual - expected[i]) <= tolerance * std::max(std::abs(expected[i]), 1.0)) continue;
        return ::testing::AssertionFailure()
               << row << ", " << i << " is " << actual << ", not " << expected[i];
      }
    }
    return ::testing::AssertionSuccess();
  }

 private:
  Reals draw(std::size_t count, double centre = 0) {
    Reals values(count);
    for (double& value : values) value = centre + static_cast<double>(random_() % 17) / 4 - 2;
    return values;
  }

  [[nodiscard]] Bytes encode(const Reals& values) const {
    Bytes bytes(values.size() * numbers_.size());
    for (std::size_t i = 0; i < values.size(); ++i)
      numbers_.store(bytes.data(), i, numbers_.encode(values[i]));
    return bytes;
  }

  [[nodiscard]] Reals normalised(std::size_t row) const {
    Reals values(columns_);
    for (std::size_t i = 0; i < columns_; ++i) {
      for (const Reals& partial : partials_) values[i] += partial[row * columns_ + i];
      if (!bare_) values[i] += bias_[i] + residual_[row * columns_ + i];
    }
    const auto width = static_cast<double>(columns_);
    const double mean = std::reduce(values.begin(), values.end()) / width;
    for (double& value : values) value -= mean;
    const double variance = std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / width;
    for (std::size_t i = 0; i < columns_; ++i)
      values[i] = values[i] / std::sqrt(variance + kEpsilon) * scale_[i] + (bare_ ? 0 : shift_[i]);
    return values;
  }

  const harness::Numbers& numbers_;
  std::size_t rows_;
  std::size_t columns_;
  bool bare_;
  std::minstd_rand random_{columns_};
  Reals residual_ = draw(rows_ * columns_, 10);
  Reals bias_ = draw(columns_);
  Reals scale_ = draw(columns_);
  Reals shift_ = draw(columns_);
  std::vector<Reals> partials_;
};

TEST_F(LayerNorms, MatchTheReferenceWithTheSameBitsFusedOrNot) {
  struct Case {
    int ranks;
    std::size_t rows;
    std::size_t columns;
    bool bare;
  };
  for (const ncclDataType_t type : {ncclFloat, ncclHalf, ncclBfloat16}) {
    for (const auto [ranks, rows, columns, bare] : {Case{1, 3, 32, false},
                                                    {2, 1, 1, false},
                                                    {2, 301, 1024, false},
                                                    {3, 130, 96, true},
                                                    {3, 70, 39, false},
                                                    {4, 2, 2048, false},
                                                    {4, 301, 544, true},
                                                    {4, 3, 20'000, true}}) {
      SCOPED_TRACE(fmt::format("type {}, {} ranks, {} x {}", int{type}, ranks, rows, columns));
      const NormProblem problem(ranks, type, rows, columns, bare);
      const auto solve_by = [&](const char* variant) {
        const ScopedSetting setting("TUTTI_ALGO", variant);
        const ScopedSetting blocks("NCCL_MAX_CTAS", "2");  // so that the calls take several rounds
        const ScopedSetting slots("NCCL_BUFFSIZE", "524288");
        return problem.solve();
      };
      const Bytes fused = solve_by("two-shot-bulk");
      EXPECT_TRUE(problem.is_solved_by(fused));
      EXPECT_TRUE(fused == solve_by("two-shot-lamport"));
      EXPECT_TRUE(fused == solve_by("two-shot-packet"));  // never fused
    }
  }
}

TEST_F(LayerNorms, WorkOnTheDefaultStream) {
  const NormProblem problem(2, ncclHalf, 300, 512);
  EXPECT_TRUE(problem.is_solved_by(problem.solve(true)));
}

TEST_F(LayerNorms, AreFusedAndSoDoNotPassForAPlainAllReduce) {
  const ScopedSetting setting("NCCL_PROTO", "Simple");
  const NormProblem problem(2, ncclFloat, 8, 64);
  const TestComm world(2);
  const std::array ranks{problem.upload(0), problem.upload(1)};
  world.each([&](int rank) {
    std::byte* matrix = ranks[1].matrix.data();
    rank == 0 ? problem.call(ranks[0], world.comm(0), world.stream(0))
              : ncclAllReduce(matrix, matrix, 512, ncclFloat, ncclSum, world.comm(1), world.stream(1));
  });
  EXPECT_TRUE(failed_with(world.outcome(0), ncclInvalidUsage, "LayerNorm of 64 columns) on rank 0"));
}

TEST_F(LayerNorms, RefuseBadArguments) {
  const TestComm world(1);
  const NormProblem problem(1, ncclFloat, 8, 64);
  NormProblem::Rank own = problem.upload(0);
  const tuttiLayerNorm_t good = own.norm;
  const auto expect_refusal = [&](const char* phrase) {
    EXPECT_TRUE(failed_with(problem.call(own, world.comm(0), nullptr), ncclInvalidArgument, phrase));
    own.norm = good;
  };
  own.norm.scale = nullptr;
  expect_refusal("scale is NULL");
  own.norm.bias = own.bias.data() + 4;
  expect_refusal("bias is not aligned");
  own.norm.out = own.residual.data() + 16;
  expect_refusal("but is not the same");
  own.norm.residual = own.matrix.data();
  expect_refusal("matrix and residual overlap");
  own.norm.epsilon = NAN;
  expect_refusal("epsilon is");
  EXPECT_TRUE(
      failed_with(tuttiAllReduceLayerNorm(own.matrix.data(), 8, 64, ncclInt, &good, world.comm(0), nullptr),
                  ncclInvalidArgument, "not int32"));
}

}  // namespace
}  // namespace tutti::test
