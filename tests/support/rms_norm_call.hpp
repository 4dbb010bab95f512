// One rank's buffers for an RmsNormProblem, each with a guard.
#pragma once

#include "harness/rms_norm.hpp"
#include "support/test_comm.hpp"

namespace tutti::test {

using harness::RmsNormProblem;

/// Which buffers coincide.
enum class InPlace : std::uint8_t {
  kNothing,
  kAsInVllm,  ///< `out` is the matrix, unless it is fp8, and `residual_out` is the residual
  kCrossed,   ///< `out` is the residual, unless it is fp8, and `residual_out` is the matrix
  kNoResidualOut,
};

class RmsNormCall {
 public:
  RmsNormCall(const RmsNormProblem& problem, int rank, InPlace in_place = InPlace::kAsInVllm)
      : shape_(problem.shape()),
        in_place_(in_place),
        matrix_(problem.input(rank)),
        residual_(problem.residual()),
        bias_(problem.bias()),
        weight_(problem.weight()),
        out_(problem.out_bytes(), std::byte{0x7b}),
        residual_out_(problem.residual().size(), std::byte{0x7b}),
        scales_(shape_.output == tuttiNormFp8PerRow ? shape_.rows : 1, RmsNormProblem::kStaticScale),
        norm(problem.arguments(
            {.out = out().data(),
             .residual_out = in_place == InPlace::kNoResidualOut ? nullptr : residual_out().data(),
             .bias = bias_.data(),
             .residual = residual_.data(),
             .weight = weight_.data(),
             .scales = scales_.data()})) {}

  [[nodiscard]] const Array<std::byte>& matrix() const { return matrix_; }

  ncclResult_t issue(ncclComm_t comm, tuttiStream_t stream) const {
    return tuttiAllReduceRmsNorm(matrix_.data(), shape_.rows, shape_.columns, shape_.type, &norm, comm,
                                 stream);
  }

  /// Also checks the guards of all buffers that a call may write.
  [[nodiscard]] RmsNormProblem::Results results() const {
    static_cast<void>(matrix_.read());
    return {out().read(), norm.residual_out != nullptr ? residual_out().read() : RmsNormProblem::Bytes{},
            scales_.read()};
  }

 private:
  [[nodiscard]] const Array<std::byte>& out() const {
    if (shape_.output != tuttiNormUnquantized) return out_;
    if (in_place_ == InPlace::kCrossed) return residual_;
    return in_place_ == InPlace::kAsInVllm ? matrix_ : out_;
  }
  [[nodiscard]] const Array<std::byte>& residual_out() const {
    if (in_place_ == InPlace::kCrossed) return matrix_;
    return in_place_ == InPlace::kAsInVllm ? residual_ : residual_out_;
  }

  RmsNormProblem::Shape shape_;
  InPlace in_place_;
  Array<std::byte> matrix_, residual_, bias_, weight_, out_, residual_out_;
  Array<float> scales_;

 public:
  tuttiRmsNorm_t norm;
};

inline std::vector<RmsNormCall> prepare_rms_norm(const TestComm& world, const RmsNormProblem& problem,
                                                 InPlace in_place = InPlace::kAsInVllm) {
  return world.on_each_device([&](int rank) { return RmsNormCall(problem, rank, in_place); });
}

/// Makes the call on all ranks. Expects their results to be right and identical, and returns them.
inline RmsNormProblem::Results solve_rms_norm(const TestComm& world, RmsNormProblem::Shape shape,
                                              InPlace in_place = InPlace::kAsInVllm) {
  shape.ranks = world.size();
  const RmsNormProblem problem(shape, world.fnuz());
  const std::vector<RmsNormCall> calls = prepare_rms_norm(world, problem, in_place);
  world.each([&](int rank) { EXPECT_OK(calls[rank].issue(world.comm(rank), world.stream(rank))); });
  RmsNormProblem::Results results = calls[0].results();
  EXPECT_EQ(problem.count_wrong(results), 0)
      << shape.rows << " x " << shape.columns << " of type " << shape.type;
  for (const RmsNormCall& call : calls) EXPECT_TRUE(call.results() == results);
  return results;
}

/// Whether the latest call of `world` was a fused RMSNorm.
inline bool fused_rms_norm(const TestComm& world) {
  return world.dump_value(0, "latestCollective").find("RMSNorm") != std::string::npos;
}

}  // namespace tutti::test
