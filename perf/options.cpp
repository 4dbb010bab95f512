#include "options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>
#include <climits>

#include "flags.hpp"
#include "harness/numbers.hpp"
#include "support/text.hpp"

namespace tutti::perf {
namespace {

constexpr int kMaxFlagValue = 1'000'000'000;

/// A whole number in C's notation or, as rccl-tests allows, in binary after 0b.
int parse_integer(const std::string& name, std::string_view text, int base) {
  const std::string whole = lower_case(trim(text));
  const bool binary = base == 0 && whole.starts_with("0b");
  const char* const start = whole.c_str() + (binary ? 2 : 0);
  char* end = nullptr;
  const long long number = std::strtoll(start, &end, binary ? 2 : base);
  if (end == start || *end != '\0' || number < 0 || number > UINT32_MAX)
    throw CLI::ValidationError(name, fmt::format("\"{}\" is not a whole number", trim(text)));
  return static_cast<int>(number & INT_MAX);
}

/// NCCL_TESTS_SPLIT, such as "MOD 8" or "&0x7".
std::function<int(int)> parse_split(const std::string& text) {
  const std::string name = "NCCL_TESTS_SPLIT";
  const std::string lower = lower_case(trim(text));
  std::string_view rest = lower;
  const auto is = [&](std::string_view word, std::string_view sign) {
    return consume(rest, word) || consume(rest, sign);
  };
  const auto with_operand = [&](auto operation, int minimum) -> std::function<int(int)> {
    const int operand = parse_integer(name, rest, 0);
    if (operand < minimum) throw CLI::ValidationError(name, "it divides by 0");
    return [=](int process) { return operation(process, operand); };
  };
  if (is("and", "&")) return with_operand(std::bit_and{}, 0);
  if (is("or", "|")) return with_operand(std::bit_or{}, 0);
  if (is("mod", "%")) return with_operand(std::modulus{}, 1);
  if (is("div", "/")) return with_operand(std::divides{}, 1);
  throw CLI::ValidationError(name, fmt::format("\"{}\" is not AND, OR, MOD or DIV and a number", text));
}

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
    add_records();
    add_environment();
    add_ignored_flags();
    app_.add_option("--vs", options_.versus,
                    R"(Also time LIB.so, "mpi", "copy" or "pcie", and print its time over Tutti's)");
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
  CLI::Option* add_text(const std::string& flag, const std::function<void(const std::string&)>& parse_text,
                        const std::string& help) {
    return app_.add_option_function<std::string>(flag, parse_text, help);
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
    add_number("-s,-N,--stress_cycles,--run_cycles", options_.cycles, 0,
               "Times to run the whole sweep; 0 is without end");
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
    add_number("-q,--delay,--delay_inout_place", options_.delay_microseconds, 0,
               "Microseconds between out of place and in place");
    add_number("-T,--timeout", options_.timeout_seconds, 0, "Sets TUTTI_TIMEOUT");
    add_number("--watchdog", options_.watchdog_seconds, 0,
               "Seconds that an init, trial, check or teardown may take; 0 is no limit");
    app_.add_option_function<int>(
        "-z,--blocking",
        [this](int given) {
          options_.blocking = given != 0;
          options_.blocking_barrier = given != 2;
        },
        "After each iteration, wait for all ranks (1) or for this one (2)");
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

  void add_records() {
    static constexpr std::array<std::string_view, 2> kFormatNames{"json", "csv"};
    add_text(
        "-Z,--rccl_output_format,--output_format",
        [this](const auto& text) {
          options_.records_format = parse_choice<RecordsFormat>("-Z", text, kFormatNames)[0];
        },
        "The format of -X: json (default) or csv");
    app_.add_option("-X,--rccl_output_file", options_.records, "Also write rccl-tests' records to this file");
    add_text(
        "-x,--cta_policy",
        [this](const std::string& text) {
          if (text.find_first_not_of("0123456789") != std::string::npos) {
            options_.records = text;
          } else if (text != "0") {
            options_.notes.emplace_back("-x has no effect: Tutti has one CTA policy");
          }
        },
        "A file is as -X, as in rccl-tests before that flag. A number has no effect");
  }

  void add_environment() {
    add_text(
        "--split", [this](const auto& text) { options_.group_of_process = parse_split(text); },
        "AND, OR, MOD or DIV and a number: processes whose indices give one result form a group")
        ->envname("NCCL_TESTS_SPLIT");
    add_text(
        "--split-mask",
        [this](const auto& text) {
          options_.group_of_process = [mask = parse_integer("NCCL_TESTS_SPLIT_MASK", text, 16)](int process) {
            return process & mask;
          };
        },
        "As AND with this hexadecimal number; overrides --split")
        ->envname("NCCL_TESTS_SPLIT_MASK");
    add_text(
        "--device",
        [this](const auto& text) {
          if (text != "-1") options_.first_device = parse_integer("NCCL_TESTS_DEVICE", text, 10);
        },
        "The GPU of each process's first rank")
        ->envname("NCCL_TESTS_DEVICE");
    app_.add_option_function<double>(
            "--min-bw", [this](double given) { options_.min_bus_bandwidth = given; },
            "Fail if the mean bus bandwidth is below 90% of so many GB/s")
        ->envname("NCCL_TESTS_MIN_BW");
  }

  /// Flags of rccl-tests and nccl-tests that have no effect here. Existing scripts pass them.
  void add_ignored_flags() {
    const auto add = [this](const std::string& flag, const std::string& reason) {
      const auto note = [this, flag, reason](const std::string& value) {
        if (value != "0")
          options_.notes.push_back(fmt::format("{} has no effect: {}", flag.substr(0, 2), reason));
      };
      add_text(flag, note, "No effect: " + reason);
    };
    add("-p,--parallel_init", "threads always make their ranks in parallel");
    add("-u,--unalign", "buffers are aligned, and streams use all compute units");
    add("-U,--cumask,--tuning", "streams use all compute units, and NCCL_DEBUG=INFO shows the variants");
    add("-F,--cache_flush", "the instruction cache is not flushed");
    add("-A,--output_algo_proto_channels", "NCCL_DEBUG=INFO shows the variants");
    add("-M,--memory,--memory_report", "the heading always shows a GPU's memory use");
    add("-S,--report_timestamps", "rows have no timestamps");
    add("-I,--per_iter_timing", "iterations are timed together");
    add("-K,--per_iter_skip", "iterations are timed together");
    add("-V,--device_cta_count", "Tutti does not have NCCL's device API");

    // These choose another implementation, so a run without it would time the wrong thing.
    for (const std::string flag : {"-D,--device_implementation", "-H,--host_rma_implementation"}) {
      add_text(
          flag,
          [flag](const std::string& value) {
            if (value != "0")
              throw CLI::ValidationError(flag, "only 0, the library's own collective, is implemented");
          },
          "Must be 0");
    }
  }

  void parse_root(const std::string& text) {
    int root = -1;
    if (text != "all" && (!CLI::detail::lexical_cast(text, root) || root < -1)) {
      throw CLI::ValidationError("-r", fmt::format("\"{}\" is not a rank or all", text));
    }
    options_.root = root < 0 ? std::nullopt : std::optional(root);
  }

  void validate_and_adjust_for_peer() {
    if (!options_.versus.empty() && app_.count("--trials") == 0) options_.trials = 5;
    const bool could_register = options_.peer_is_library() && options_.registration != Registration::kNone;
    if (options_.registers_peer && !could_register)
      throw CLI::ValidationError("--vs-registered needs -R 1 or -R 2, and --vs LIB.so");
    if (options_.versus == "pcie" && options_.graph_launches > 0)
      throw CLI::ValidationError("--vs pcie cannot be combined with -G: its copies take two streams");
    if (!options_.peer_settings.empty() && !options_.peer_is_library())
      throw CLI::ValidationError("--vs-env needs --vs LIB.so");
    if (could_register && !options_.registers_peer) {
      options_.notes.emplace_back(
          "-R registers the buffers with Tutti only, which is unfair to the peer; add --vs-registered");
    }
  }

  /// Checks and defaults that depend on several flags.
  void validate_and_adjust() {
    if (options_.min_bytes > options_.max_bytes) {
      throw CLI::ValidationError(
          fmt::format("the first size, {}, is greater than the last, {}; give both -b and -e",
                      options_.min_bytes, options_.max_bytes));
    }
    // Before rccl-tests had -J, --output_file named the file of -Z.
    if (app_.count("-Z") > 0 && options_.records.empty()) options_.records = std::exchange(options_.json, "");
    if (options_.group_of_process &&
        (options_.versus == "mpi" || (has_root(options_.pattern) && !options_.root)))
      throw CLI::ValidationError("NCCL_TESTS_SPLIT and its mask cannot be combined with --vs mpi or -r all");
    validate_and_adjust_for_peer();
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
