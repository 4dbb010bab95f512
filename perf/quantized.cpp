#include "quantized.hpp"

#include <tutti/quantized.h>

#include <algorithm>
#include <map>
#include <string_view>

#include "flags.hpp"
#include "harness/quantized_sum.hpp"
#include "library.hpp"
#include "side_by_side.hpp"

namespace tutti::perf {
namespace {

struct QuantizedOptions {
  std::size_t min_bytes = std::size_t{64} << 10;
  std::size_t max_bytes = std::size_t{64} << 20;
  std::size_t factor = 4;
  ncclDataType_t type = ncclBfloat16;
  TimingOptions timing;
};

class QuantizedBench {
 public:
  QuantizedBench(const QuantizedOptions& options, Worker& worker) : options_(options), worker_(worker) {
    for (int rank = 0; rank < worker.count(); ++rank)
      inputs_.push_back(harness::normal_elements(numbers_, kPeriod, static_cast<unsigned>(rank)));
    const std::vector<std::byte>& own = inputs_.at(static_cast<std::size_t>(worker.index()));
    std::vector<std::byte> input;
    while (input.size() < options.max_bytes) input.insert(input.end(), own.begin(), own.end());
    harness::copy(in_.get(), input.data(), options.max_bytes, stream_.get());
  }

  /// False if a result is wrong.
  bool run() {
    constexpr std::string_view kRow =
        "{:<1}{:>11}{:>12.6}{:>12.6}{:>8.3}{:>10.2}{:>12.6}{:>8.3}{:>10.2}{:>8}\n";
    worker_.print(
        fmt::format("# All-reduce of {} on {} ranks of {}. Errors are relative, on normal inputs.\n",
                    harness::kTypeNames.at(options_.type), worker_.count(), harness::describe_device().name) +
        fmt::format("#{:>11}{:>12}{:>12}{:>8}{:>10}{:>12}{:>8}{:>10}{:>8}\n", "bytes", "plain us",
                    "8 bits us", "ratio", "error", "4 bits us", "ratio", "error", "#wrong"));
    const harness::QuantizedSum in_8_bits(numbers_, 8, inputs_);
    const harness::QuantizedSum in_4_bits(numbers_, 4, inputs_);
    bool right = true;
    for (std::size_t bytes = options_.min_bytes; bytes <= options_.max_bytes; bytes *= options_.factor) {
      const std::size_t count = bytes / numbers_.size();
      const std::array ways{plain(count), quantized(count, 8), quantized(count, 4)};
      const std::vector<double> times = timer_.time(ways);
      const std::array checks{check(ways[0], count, in_8_bits), check(ways[1], count, in_8_bits),
                              check(ways[2], count, in_4_bits)};
      const std::size_t wrong = checks[0].wrong + checks[1].wrong + checks[2].wrong;
      worker_.print(fmt::format(kRow, "", count * numbers_.size(), times[0], times[1], times[0] / times[1],
                                checks[1].error, times[2], times[0] / times[2], checks[2].error, wrong));
      right = right && wrong == 0;
    }
    return right;
  }

 private:
  /// The inputs repeat after this many elements. The number of blocks is prime, so that no piece is like the
  /// next.
  static constexpr std::size_t kPeriod = std::size_t{1021} * TUTTI_QUANTIZED_BLOCK;

  struct Check {
    std::size_t wrong;  ///< elements outside the bound, and ranks whose bits differ from rank 0's
    double error;
  };

  Way plain(std::size_t count) {
    return [count, this] {
      harness::Api{}.check(
          ncclAllReduce(in_.get(), out_.get(), count, options_.type, ncclSum, comm_.get(), stream_.get()));
    };
  }

  Way quantized(std::size_t count, int bits) {
    return [count, bits, this] {
      harness::Api{}.check(tuttiAllReduceQuantized(in_.get(), out_.get(), count, options_.type, bits,
                                                   comm_.get(), stream_.get()));
    };
  }

  Check check(const Way& way, std::size_t count, const harness::QuantizedSum& sum) {
    std::vector<std::byte> result(count * numbers_.size());
    harness::fill(out_.get(), std::byte{0xff}, result.size(), stream_.get());
    timer_.run(way);
    harness::copy(result.data(), out_.get(), result.size(), stream_.get());

    const std::string_view text(reinterpret_cast<const char*>(result.data()), result.size());
    const auto all =
        worker_.all_gather(std::array{std::hash<std::string_view>{}(text), sum.find_wrong(result).size()});
    std::size_t wrong = 0;
    for (const auto& [hash, outside] : all) wrong += outside + (hash != all[0][0] ? 1 : 0);
    return {wrong, sum.relative_error(std::span(result).first(std::min(count, kPeriod) * numbers_.size()))};
  }

  const QuantizedOptions& options_;
  Worker& worker_;
  harness::Numbers numbers_{options_.type, false};
  std::vector<std::vector<std::byte>> inputs_;  ///< one period of each rank's
  harness::Stream stream_ = harness::create_stream();
  harness::Buffer in_ = harness::allocate(options_.max_bytes);
  harness::Buffer out_ = harness::allocate(options_.max_bytes);
  OwnedComm comm_ = open_communicator(worker_);
  SideBySide timer_{worker_, comm_.get(), stream_.get(), options_.timing};
};

void add_quantized_flags(CLI::App& app, QuantizedOptions& options) {
  app.option_defaults()->always_capture_default();
  const auto add_size = [&](const std::string& flag, std::size_t& size, const std::string& help) {
    app.add_option_function<std::string>(
           flag, [flag, &size](const std::string& text) { size = parse_size(flag, text); }, help)
        ->default_str(std::to_string(size));
  };
  add_size("-b,--minbytes", options.min_bytes, "The first size, such as 64K");
  add_size("-e,--maxbytes", options.max_bytes, "The last size");
  app.add_option("-f,--stepfactor", options.factor, "From one size to the next")->check(CLI::Range(2, 1024));
  const std::map<std::string, ncclDataType_t> types{
      {"bfloat16", ncclBfloat16}, {"half", ncclHalf}, {"float", ncclFloat}};
  app.add_option_function<std::string>(
         "-d,--datatype", [types, &options](const std::string& name) { options.type = types.at(name); },
         "The element type")
      ->transform(CLI::IsMember(types, CLI::ignore_case))
      ->default_str("bfloat16");
  add_timing_flags(app, options.timing);
  app.callback([&options] {
    if (options.min_bytes < sizeof(float) || options.min_bytes > options.max_bytes)
      throw CLI::ValidationError("--minbytes", "must be from 4 to --maxbytes");
  });
}

}  // namespace

int run_quantized(int argc, char** argv) noexcept {
  return run_as_one_worker("quantized_perf", [&](Worker& worker) {
    QuantizedOptions options;
    CLI::App app(
        "Times the all-reduce in 8 and 4 bits beside the plain one, and checks all three. Run it under "
        "mpirun.",
        "quantized_perf");
    add_quantized_flags(app, options);
    if (const std::optional<int> code = parse_flags(app, argc, argv, worker.index() == 0)) return *code;
    select_device(worker.index());
    return QuantizedBench(options, worker).run() ? 0 : 1;
  });
}

}  // namespace tutti::perf
