// rms_norm_perf: times tuttiAllReduceRmsNorm beside an all-reduce and a separate kernel, and checks them all.

#include <tutti/overlap.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "flags.hpp"
#include "harness/rms_norm.hpp"
#include "library.hpp"
#include "rms_norm/add_rms_norm.hpp"
#include "side_by_side.hpp"

namespace tutti::perf {
namespace {

using harness::RmsNormProblem;

constexpr std::size_t kElementBytes = 2;

struct NormOptions {
  std::vector<std::size_t> tokens{1, 2, 4, 8, 16, 32, 64, 128, 256, 512};
  std::vector<std::size_t> widths{4096, 8192};
  std::string versus;
  bool window = false;
  TimingOptions timing{.iterations = 50};
};

class NormBench {
 public:
  NormBench(const NormOptions& options, Worker& worker) : options_(options), worker_(worker) {
    ncclComm_t comm = nullptr;
    ncclUniqueId id{};
    tutti_.check(ncclGetUniqueId(&id));
    tutti_.check(ncclCommInitRank(&comm, 1, id, 0));
    alone_.reset(comm);
    methods_ = {{"fused", matrix_.get(), [this] { normalise(comm_.get()); }},
                two_steps("two-steps", tutti_, comm_.get(), matrix_.get()),
                {"own-norm", matrix_.get(), [this] {
                   all_reduce(tutti_, comm_.get(), matrix_.get());
                   normalise(alone_.get());
                 }}};
    if (!options.versus.empty()) add_peer();
  }

  /// False if a result is wrong.
  bool run() {
    std::string heading = fmt::format("#{:>6}{:>7}", "tokens", "width");
    for (const Method& method : methods_) heading += fmt::format("{:>13}", method.name);
    worker_.print(fmt::format("# Microseconds for bfloat16 on {} ranks of {}\n{}{:>9}\n", worker_.count(),
                              harness::describe_device().name, heading, "#wrong"));
    std::size_t wrong = 0;
    for (const std::size_t width : options_.widths) {
      const RmsNormProblem problem({worker_.count(), std::ranges::max(options_.tokens), width}, false);
      const RmsNormProblem::Bytes input = problem.input(worker_.index());
      columns_ = width;
      for (const std::size_t tokens : options_.tokens) {
        rows_ = tokens;
        wrong += measure(problem, input);
      }
    }
    for (const Method& method : std::span(methods_).subspan(1)) {
      const double logarithms =
          std::transform_reduce(method.ratios.begin(), method.ratios.end(), 0.0, std::plus{},
                                [](double ratio) { return std::log(ratio); });
      worker_.print(fmt::format("# {} over fused: geometric mean {:.2f}, least {:.2f}\n", method.name,
                                std::exp(logarithms / static_cast<double>(method.ratios.size())),
                                std::ranges::min(method.ratios)));
    }
    return wrong == 0;
  }

 private:
  /// A way to sum `matrix`, add it to the residual and overwrite it with the norm.
  struct Method {
    std::string_view name;
    std::byte* matrix;
    Way way;
    std::vector<double> ratios{};  ///< of its times to those of the fused kernel
  };

  void add_peer() {
    peer_ = harness::Api::load(options_.versus);
    ncclComm_t comm = nullptr;
    peer_.check(peer_.comm_init_rank(&comm, worker_.count(), share_id(peer_, worker_), worker_.index()));
    peer_comm_ = {comm, peer_.comm_abort};
    methods_.push_back(two_steps("peer", peer_, comm, matrix_.get()));
    if (!options_.window) return;
    if (peer_.window_register == nullptr) throw std::runtime_error("the peer has no ncclCommWindowRegister");
    window_ = harness::allocate_shareable(capacity_, peer_);
    ncclWindow_t window = nullptr;
    peer_.check(peer_.window_register(comm, window_.get(), capacity_, &window, NCCL_WIN_COLL_SYMMETRIC));
    methods_.push_back(two_steps("peer-window", peer_, comm, window_.get()));
  }

  Method two_steps(std::string_view name, const harness::Api& api, ncclComm_t comm, std::byte* matrix) {
    return {name, matrix, [=, this, &api] {
              all_reduce(api, comm, matrix);
              launch({matrix, residual_.get(), weight_.get(), rows_, columns_, RmsNormProblem::kEpsilon},
                     stream_.get());
            }};
  }

  void all_reduce(const harness::Api& api, ncclComm_t comm, std::byte* matrix) const {
    api.check(api.all_reduce(matrix, matrix, rows_ * columns_, ncclBfloat16, ncclSum, comm, stream_.get()));
  }

  void normalise(ncclComm_t comm) const {
    const tuttiRmsNorm_t norm{.out = matrix_.get(),
                              .residual_out = residual_.get(),
                              .residual = residual_.get(),
                              .weight = weight_.get(),
                              .epsilon = RmsNormProblem::kEpsilon};
    tutti_.check(
        tuttiAllReduceRmsNorm(matrix_.get(), rows_, columns_, ncclBfloat16, &norm, comm, stream_.get()));
  }

  /// Prints a row of the table, and returns the wrong elements of all methods on all ranks.
  std::size_t measure(const RmsNormProblem& problem, const RmsNormProblem::Bytes& input) {
    const std::size_t bytes = rows_ * columns_ * kElementBytes;
    harness::copy(weight_.get(), problem.weight().data(), problem.weight().size(), stream_.get());
    std::size_t own_wrong = 0;
    std::vector<Way> ways;
    for (const Method& method : methods_) {
      harness::copy(method.matrix, input.data(), bytes, stream_.get());
      harness::copy(residual_.get(), problem.residual().data(), bytes, stream_.get());
      timer_.run(ways.emplace_back(method.way));
      RmsNormProblem::Results results{RmsNormProblem::Bytes(bytes), RmsNormProblem::Bytes(bytes)};
      harness::copy(results.out.data(), method.matrix, bytes, stream_.get());
      harness::copy(results.residual.data(), residual_.get(), bytes, stream_.get());
      own_wrong += problem.count_wrong(results);
    }
    const std::vector<std::size_t> all = worker_.all_gather(own_wrong);
    const std::size_t wrong = std::reduce(all.begin(), all.end());

    const std::vector<double> times = timer_.time(ways);
    for (std::size_t i = 0; i < times.size(); ++i) methods_[i].ratios.push_back(times[i] / times[0]);
    worker_.print(fmt::format("{:>7}{:>7}{:>13.2f}{:>9}\n", rows_, columns_, fmt::join(times, ""), wrong));
    return wrong;
  }

  const NormOptions& options_;
  Worker& worker_;
  harness::Api tutti_;
  harness::Api peer_;
  std::size_t capacity_ =
      std::ranges::max(options_.tokens) * std::ranges::max(options_.widths) * kElementBytes;
  std::size_t rows_ = 0;
  std::size_t columns_ = 0;
  harness::Stream stream_ = harness::create_stream();
  harness::Buffer matrix_ = harness::allocate(capacity_);
  harness::Buffer residual_ = harness::allocate(capacity_);
  harness::Buffer weight_ = harness::allocate(std::ranges::max(options_.widths) * kElementBytes);
  harness::Buffer window_;
  OwnedComm comm_ = open_communicator(worker_);
  OwnedComm alone_{nullptr, ncclCommAbort};  ///< of one rank: its calls run only Tutti's separate norm kernel
  OwnedComm peer_comm_{nullptr, ncclCommAbort};
  SideBySide timer_{worker_, comm_.get(), stream_.get(), options_.timing};
  std::vector<Method> methods_;
};

int run(Worker& worker, int argc, char** argv) {
  NormOptions options;
  CLI::App app("Times tuttiAllReduceRmsNorm beside an all-reduce and a separate kernel. Run it under mpirun.",
               "rms_norm_perf");
  app.option_defaults()->always_capture_default();
  app.add_option("--tokens", options.tokens, "Rows")->delimiter(',')->check(CLI::Range(1, 65'536));
  app.add_option("--widths", options.widths, "Columns, in multiples of 256")
      ->delimiter(',')
      ->check(CLI::Range(AddRmsNorm::kColumnUnit, AddRmsNorm::kMaxColumns));
  auto* versus =
      app.add_option("--vs", options.versus, "Also time the all-reduce of this RCCL or NCCL library");
  app.add_flag("--window", options.window, "Also time that library on a symmetric window")->needs(versus);
  add_timing_flags(app, options.timing);
  app.callback([&] {
    for (const std::size_t width : options.widths) {
      if (width % AddRmsNorm::kColumnUnit != 0)
        throw CLI::ValidationError("--widths", fmt::format("{} is not a multiple of 256", width));
    }
  });
  if (const std::optional<int> code = parse_flags(app, argc, argv, worker.index() == 0)) return *code;
  select_device(worker.index());
  return NormBench(options, worker).run() ? 0 : 1;
}

}  // namespace
}  // namespace tutti::perf

int main(int argc, char** argv) {
  using namespace tutti::perf;
  return run_as_one_worker("rms_norm_perf", [&](Worker& worker) { return run(worker, argc, argv); });
}
