// The GEMM check, on a fake BLAS and clock.

#include "bert/device/gemm_check.hpp"

#include <utility>

#include "bert/fixtures.hpp"
#include "bert/report.hpp"
#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using bert::Gemm;
using bert::Layout;

/// For each algorithm, how many times longer it takes than it should.
using Slowdowns = std::function<std::vector<double>(const Gemm&)>;

/// Each GEMM only advances a clock: by a fixed cost for the call, plus its arithmetic at 1 TFLOP/s.
class FakeBlas : public bert::Blas {
 public:
  explicit FakeBlas(Slowdowns slowdowns) : slowdowns_(std::move(slowdowns)) {}

  [[nodiscard]] std::string name() const override { return "PlantedBLAS"; }

  [[nodiscard]] std::vector<bert::Multiply> algorithms(const Gemm& gemm) override {
    std::vector<bert::Multiply> all;
    for (const double slowdown : slowdowns_(gemm)) {
      all.emplace_back([this, seconds = 5e-6 + slowdown * gemm.flops() / 1e12](auto...) { now_ += seconds; });
    }
    return all;
  }

  [[nodiscard]] bert::Stopwatch stopwatch() {
    return [this](const std::function<void()>& enqueue) {
      now_ = 0;
      enqueue();
      return now_;
    };
  }

  /// For BERT-Large on one rank.
  [[nodiscard]] bert::Plan plan(std::size_t length) {
    const bert::Config config;
    return make_plan(bert::GemmCheck(*this, {}, stopwatch()), bert::Type::kFloat, config,
                     share_of(config, 0, 1), seeded_batch(1, length, config));
  }

 private:
  Slowdowns slowdowns_;
  double now_ = 0;
};

bool is_down(const Gemm& gemm) { return gemm.n == 1024 && gemm.k == 4096; }

using GemmCheck = DeviceTest;

TEST_F(GemmCheck, RejectsASlowDefault) {
  FakeBlas blas([](const Gemm& gemm) { return std::vector<double>{is_down(gemm) ? 20.0 : 2.0, 1, 3}; });
  const bert::Plan plan = blas.plan(384);
  EXPECT_EQ(plan.down.tried, 6);
  EXPECT_NEAR(plan.down.tflops(), 1, 0.01);
  EXPECT_NEAR(plan.down.default_seconds / plan.down.seconds, 20, 0.1);
  EXPECT_EQ(blas.stopwatch()([&] { plan.down.multiply(nullptr, nullptr, nullptr); }), plan.down.seconds);
  EXPECT_EQ(format_warnings(plan, blas, 0), "");
}

TEST_F(GemmCheck, RejectsASlowLayout) {
  FakeBlas blas([](const Gemm& gemm) {
    return std::vector{gemm.layout == (is_down(gemm) ? Layout::kNByK : Layout::kKByN) ? 20.0 : 1.0};
  });
  const bert::Plan plan = blas.plan(384);
  EXPECT_EQ(plan.down.gemm.layout, Layout::kKByN);
  EXPECT_EQ(plan.up.gemm.layout, Layout::kNByK);
}

TEST_F(GemmCheck, ReportsAShapeThatIsSlowInEveryWay) {
  FakeBlas blas([](const Gemm& gemm) { return std::vector{is_down(gemm) ? 10.0 : 1.0, 30.0}; });
  const std::string warnings = format_warnings(blas.plan(384), blas, 3);
  EXPECT_THAT(warnings,
              ::testing::HasSubstr("rank 3: warning: the down GEMM (384 x 1024 x 4096) reaches 0.1 TFLOP/s"));
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 1);
}

TEST_F(GemmCheck, ExcusesShapesTooSmallToBeFast) {
  FakeBlas blas([](const Gemm& gemm) { return std::vector{gemm.m == 1 ? 50.0 : 1.0}; });
  const bert::Plan plan = blas.plan(1);
  EXPECT_LT(plan.down.tflops(), plan.large.tflops() / 40);
  EXPECT_EQ(format_warnings(plan, blas, 0), "");
}

TEST_F(GemmCheck, NamesAShapeWithoutAnAlgorithm) {
  FakeBlas blas([](const Gemm& gemm) { return std::vector<double>(is_down(gemm) ? 0 : 1, 1.0); });
  EXPECT_THAT(refusal([&] { static_cast<void>(blas.plan(8)); }),
              ::testing::HasSubstr("no algorithm for the down GEMM"));
}

}  // namespace
}  // namespace tutti::test
