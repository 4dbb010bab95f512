#include "options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>

#include "flags.hpp"
#include "harness/numbers.hpp"

namespace tutti::perf {
namespace {

constexpr int kMaxFlagValue = 1'000'000'000;

class Parser {
 public:
  explicit Parser(harness::Pattern pattern)
      : app_(fmt::format("Times {} and checks its results. Run it under mpirun, or with -t or -g.",
                         name_of(pattern)),
             fmt::format("{}_perf", name_of(pattern))) {
    options_.pattern = pattern;
    app_.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    add_sweep();
    add_method();
    add_ignored_flags();
    app_.add_option("--vs", options_.versus,
                    R"(Also time LIB.so, "mpi" or "copy", and print its time over Tutti's)");
    app_.add_flag("--vs-registered", options_.registers_peer,
                  "With -R, LIB.so allocates and registers buffers of its own");
    app_.add_option("--vs-env", options_.peer_settings, "A setting that LIB.so sees and Tutti does not")
        ->type_name("NAME=VALUE")
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->check([](const std::string& text) {
          return text.find('=') != std::string::npos && text[0] != '=' ? "" : "must be NAME=VALUE";
        });
    app_.add_option("-J,--json,--output_file", options_.json, "Also write the results to this JSON file");
  }

  std::variant<Options, int> parse(int argc, char** argv, bool prints_messages) {
    app_.callback([this] { validate_and_adjust(); });
    if (const std::optional<int> code = parse_flags(app_, argc, argv, prints_messages)) return *code;
    return options_;
  }

 private:
  void add_number(const std::string& flag, int& value, int minimum, const std::string& help) {
    app_.add_option(flag, value, help)
        ->check(CLI::Range(minimum, kMaxFlagValue).description(""))
        ->capture_default_str();
  }
  void add_switch(const std::string& flag, bool& value, const std::string& help) {
    app_.add_option_function<int>(flag, [&value](int given) { value = given != 0; }, help)->type_name("0|1");
  }
  void add_text(const std::string& flag, const std::function<void(const std::string&)>& parse_text,
                const std::string& help) {
    app_.add_option_function<std::string>(flag, parse_text, help);
  }
  void add_size(const std::string& flag, std::size_t& value, const std::string& help) {
    add_text(flag, [flag, &value](const std::string& text) { value = parse_size(flag, text); }, help);
  }

  void add_sweep() {
    add_number("-t,--nthreads", options_.threads, 1, "Threads in each process");
    add_number("-g,--ngpus", options_.ranks_per_thread, 1, "Ranks that each thread drives");
    add_size("-b,--minbytes", options_.min_bytes, "First size (32M)");
    add_size("-e,--maxbytes", options_.max_bytes, "Last size (32M)");
    add_size("-i,--stepbytes", options_.step_bytes, "Step between sizes (1M)");
    add_size("-f,--stepfactor", options_.step_factor, "Factor between sizes, instead of a step");
    add_text(
        "-d,--datatype",
        [this](const auto& text) {
          options_.types = parse_choice<ncclDataType_t>("-d", text, harness::kTypeNames);
        },
        fmt::format("{} or all (float)", fmt::join(harness::kTypeNames, ", ")));
    add_text(
        "-o,--op",
        [this](const auto& text) { options_.ops = parse_choice<ncclRedOp_t>("-o", text, harness::kOpNames); },
        fmt::format("{} or all (sum)", fmt::join(harness::kOpNames, ", ")));
    add_text("-r,--root", [this](const auto& text) { parse_root(text); }, "A rank, or all (0)");
    add_number("-s,-N,--stress_cycles,--run_cycles", options_.cycles, 1, "Times to run the whole sweep");
    add_switch("-O,--out_of_place", options_.out_of_place, "With 0, run in place only");
  }

  void add_method() {
    add_number("-n,--iters", options_.iterations, 1, "Timed iterations");
    add_number("-w,--warmup_iters", options_.warmups, 0, "Iterations before timing");
    add_number("-m,--agg_iters", options_.grouped, 1, "Calls that each iteration makes in one group");
    add_number("-G,--cudagraph", options_.graph_launches, 0,
               "Capture the iterations and replay them so often");
    add_number("-c,--check", options_.checks, 0, "Calls whose results are checked, at each size");
    add_number("--trials", options_.trials, 1, "Report the median of so many timings (5 with --vs)");
    add_number("-q,--delay", options_.delay_microseconds, 0,
               "Microseconds between out of place and in place");
    add_number("-T,--timeout", options_.timeout_seconds, 0, "Sets TUTTI_TIMEOUT");
    add_switch("-z,--blocking", options_.blocking, "Wait for all ranks after each iteration");
    add_switch("-y,--stream_null", options_.null_stream,
               "Use the NULL stream, as the host back end always does");
    add_switch("-C,--report_cputime", options_.cpu_time, "Report the time that the calls take to return");
    add_switch("-E,--rotating_tensor", options_.rotate, "Cycle through 192 MiB more, to defeat caches");
    app_.add_option_function<int>(
            "-a,--average", [this](int given) { options_.average = static_cast<Average>(given); },
            "Time of rank 0 (0), or the mean (1, default), least (2) or greatest (3)")
        ->check(CLI::Range(0, 3));
    app_.add_option_function<int>(
            "-R,--local_register",
            [this](int given) { options_.registration = static_cast<Registration>(given); },
            "Take the buffers from ncclMemAlloc, and register them (1) or make them windows (2)")
        ->check(CLI::Range(0, 2));
    static constexpr std::array<std::string_view, 4> kMemoryNames{"coarse", "fine", "host", "managed"};
    add_text(
        "-Y,--memory_type",
        [this](const auto& text) {
          options_.memory = parse_choice<harness::MemoryKind>("-Y", text, kMemoryNames)[0];
        },
        "coarse (default), fine, host or managed");
  }

  /// rccl-tests flags that have no effect here. They are accepted because existing scripts pass them.
  void add_ignored_flags() {
    const auto add = [this](const std::string& flag, const std::string& reason) {
      const auto note = [this, flag, reason](const std::string& value) {
        if (value != "0")
          options_.notes.push_back(fmt::format("{} has no effect: {}", flag.substr(0, 2), reason));
      };
      add_text(flag, note, "No effect: " + reason);
    };
    add("-p,--parallel_init", "threads always make their ranks in parallel");
    add("-u,--cumask", "streams use all compute units");
    add("-F,--cache_flush", "the instruction cache is not flushed");
  }

  void parse_root(const std::string& text) {
    int root = -1;
    if (text != "all" && (!CLI::detail::lexical_cast(text, root) || root < -1)) {
      throw CLI::ValidationError("-r", fmt::format("\"{}\" is not a rank or all", text));
    }
    options_.root = root < 0 ? std::nullopt : std::optional(root);
  }

  /// Checks and defaults that depend on several flags.
  void validate_and_adjust() {
    if (options_.min_bytes > options_.max_bytes) {
      throw CLI::ValidationError(
          fmt::format("the first size, {}, is greater than the last, {}; give both -b and -e",
                      options_.min_bytes, options_.max_bytes));
    }
    if (!options_.versus.empty() && app_.count("--trials") == 0) options_.trials = 5;
    const bool could_register = options_.peer_is_library() && options_.registration != Registration::kNone;
    if (options_.registers_peer && !could_register)
      throw CLI::ValidationError("--vs-registered needs -R 1 or -R 2, and --vs LIB.so");
    if (!options_.peer_settings.empty() && !options_.peer_is_library())
      throw CLI::ValidationError("--vs-env needs --vs LIB.so");
    if (could_register && !options_.registers_peer) {
      options_.notes.emplace_back(
          "-R registers the buffers with Tutti only, which is unfair to the peer; add --vs-registered");
    }
    if (!reduces(options_.pattern)) options_.ops = {ncclSum};
    if (!has_root(options_.pattern)) options_.root = 0;
    if (!harness::kOnGpu) {
      options_.null_stream = true;
      if (std::exchange(options_.graph_launches, 0) > 0) {
        options_.notes.emplace_back("-G has no effect: the host back end has no graphs");
      }
    }
    if (options_.graph_launches > 0 && (options_.null_stream || options_.blocking)) {
      throw CLI::ValidationError(
          "-G cannot be combined with -y 1 or -z 1: a capture needs a stream and no waits");
    }
  }

  CLI::App app_;
  Options options_;
};

}  // namespace

std::vector<std::size_t> Options::sizes() const {
  std::vector<std::size_t> all{min_bytes};
  while (true) {
    const std::size_t last = all.back();
    if (step_factor > 1 && last > max_bytes / step_factor) return all;
    const std::size_t next =
        step_factor > 1 ? std::max<std::size_t>(last * step_factor, 1) : last + step_bytes;
    if (next > max_bytes || next == last) return all;
    all.push_back(next);
  }
}

std::variant<Options, int> parse_options(harness::Pattern pattern, int argc, char** argv,
                                         bool prints_messages) {
  return Parser(pattern).parse(argc, argv, prints_messages);
}

}  // namespace tutti::perf
