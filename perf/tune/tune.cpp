#include "tune/tune.hpp"

#include <filesystem>
#include <fstream>

#include "algorithms/variants.hpp"
#include "flags.hpp"
#include "plan/operation.hpp"
#include "plan/planner.hpp"
#include "settings/settings.hpp"
#include "tune/benchmarks.hpp"

namespace tutti::perf {
namespace {

struct TuneOptions {
  std::vector<Kind> kinds{Kind::kAllReduce};
  std::uint64_t min_bytes = 1 << 10;
  std::uint64_t max_bytes = 16 << 20;
  std::uint64_t factor = 2;
  int trials = 9;
  bool against_itself = false;
  std::string output = "tutti-tuning.json";

  [[nodiscard]] std::vector<std::uint64_t> sizes() const {
    std::vector<std::uint64_t> all;
    for (std::uint64_t bytes = min_bytes; bytes <= max_bytes; bytes *= factor) all.push_back(bytes);
    return all;
  }
};

void add_flags(CLI::App& app, TuneOptions& options) {
  const auto add_size = [&](const std::string& flag, std::uint64_t& bytes, const std::string& help) {
    app.add_option_function<std::string>(
        flag,
        [flag, &bytes](const std::string& text) {
          bytes = parse_size(flag, text) / sizeof(float) * sizeof(float);
        },
        help);
  };
  const auto choose = [&options](const std::vector<std::string>& names) {
    options.kinds.clear();
    for (const std::string& name : names) {
      for (const Kind kind :
           parse_choice<Kind>("-c", name, std::span(harness::kPatternNames).first(kKindNames.size()))) {
        if (std::ranges::count(options.kinds, kind) == 0) options.kinds.push_back(kind);
      }
    }
  };
  app.add_option("-o,--output", options.output,
                 "The file. Its rules for other collectives and layouts are kept")
      ->capture_default_str();
  app.add_option_function<std::vector<std::string>>("-c,--collectives", choose,
                                                    "Such as all_reduce,all_gather, or all [all_reduce]")
      ->delimiter(',');
  add_size("-b,--minbytes", options.min_bytes, "The first size: the call's count, in bytes [1K]");
  add_size("-e,--maxbytes", options.max_bytes, "The last size [16M]");
  app.add_option("-f,--stepfactor", options.factor, "From one size to the next")
      ->check(CLI::Range(2, 1024))
      ->capture_default_str();
  app.add_option("--trials", options.trials, "In each comparison")
      ->check(CLI::Range(5, 1000))
      ->capture_default_str();
  app.add_flag("--against-itself", options.against_itself,
               "Give every candidate the default, to see whether noise passes for a gain. Writes no file");
  app.callback([&options] {
    if (options.min_bytes == 0 || options.min_bytes > options.max_bytes) {
      throw CLI::ValidationError("-b", "it must be at least 4, and no more than -e");
    }
  });
}

/// Reads the existing tuning file, if any. Throws if it is invalid or for another device, to keep it intact.
Tuning read_existing(const std::string& path, const std::string& device) {
  if (!std::filesystem::exists(path)) return {device};
  Tuning existing = read_tuning(path);
  if (existing.device == device) return existing;
  throw std::runtime_error(
      fmt::format("{} is for another machine, with {}; name another file", path, existing.device));
}

void replace_rules(Tuning& tuning, const TuningKey& key, Kind kind, const std::vector<MeasuredRule>& rules) {
  const auto found = std::ranges::find(tuning.sections, key, &Tuning::Section::key);
  auto& section =
      found != tuning.sections.end() ? *found : tuning.sections.emplace_back(Tuning::Section{key});
  std::erase_if(section.rules, [&](const MeasuredRule& old) { return old.rule.kind == kind; });
  section.rules.insert(section.rules.end(), rules.begin(), rules.end());
}

/// Replaces the file atomically, since a starting job may be reading it.
void write_tuning(const std::string& path, const Tuning& tuning) {
  const std::string draft = path + ".new";
  if (!(std::ofstream(draft) << format_tuning(tuning) << std::flush))
    throw std::runtime_error("cannot write " + draft);
  std::filesystem::rename(draft, path);
}

std::string format_rules(const std::vector<MeasuredRule>& rules) {
  if (rules.empty()) return "# Nothing beats the default by more than the noise.\n";
  std::string text = fmt::format("#{:>11}{:>12}{:>17}{:>8}{:>7}{:>12}{:>10}{:>8}\n", "from B", "to B",
                                 "variant", "blocks", "lanes", "default us", "tuned us", "noise");
  for (const auto& [rule, before, after, noise] : rules) {
    text += fmt::format("{:>12}{:>12}{:>17}{:>8}{:>7}{:>12.2f}{:>10.2f}{:>7.1f}%\n", rule.min_bytes,
                        rule.max_bytes, name_of(rule.variant), rule.grid.blocks, rule.grid.threads, before,
                        after, 100 * noise);
  }
  return text;
}

int tune(const TuneOptions& options, Worker& worker) {
  if (worker.count() < 2)
    throw std::runtime_error("run it under mpirun, with the ranks that your job will have");
  if (read_settings().choice != VariantChoice{}) {
    throw std::runtime_error(
        "unset TUTTI_ALGO, NCCL_ALGO and NCCL_PROTO: a gain counts only against the default");
  }
  const std::vector<std::uint64_t> sizes = options.sizes();
  BenchmarkFactory benchmarks(worker, sizes.back(), options.trials);
  const TuningKey& key = benchmarks.key();
  const bool writes = worker.index() == 0 && !options.against_itself;
  Tuning tuning = writes ? read_existing(options.output, benchmarks.device()) : Tuning{};
  if (writes) write_tuning(options.output, tuning);  // fail early if the file is not writable
  worker.print(fmt::format("# {}: {}\n", benchmarks.device(), key.text()));

  bool adopted = false;
  for (const Kind kind : options.kinds) {
    const std::vector<Candidate> candidates = list_candidates(kind, key, benchmarks.threads());
    worker.print(fmt::format("# {}: {} candidates at {} sizes\n", tutti::name_of(kind), candidates.size(),
                             sizes.size()));
    const std::vector<MeasuredRule> rules = search(kind, candidates, sizes, [&](const Candidate& candidate) {
      return benchmarks.open(kind, options.against_itself ? std::nullopt : std::optional(candidate));
    });
    worker.print(format_rules(rules));
    adopted = adopted || !rules.empty();
    replace_rules(tuning, key, kind, rules);
    if (writes) write_tuning(options.output, tuning);
  }
  if (writes)
    worker.print(fmt::format("# To use the result, set TUTTI_TUNING_FILE={}\n",
                             std::filesystem::absolute(options.output).string()));
  if (!options.against_itself || !adopted) return 0;
  worker.print("# Noise has passed for a gain. Tune when the machine is quiet, or with more --trials.\n");
  return 1;
}

}  // namespace

int run_tune(int argc, char** argv) noexcept {
  return run_as_one_worker("tutti tune", [&](Worker& worker) {
    TuneOptions options;
    CLI::App app(
        "Times variants and block shapes against the default, and writes those that win to a file for "
        "TUTTI_TUNING_FILE. Run it under mpirun.",
        "tutti tune");
    add_flags(app, options);
    const std::optional<int> code = parse_flags(app, argc, argv, worker.index() == 0);
    return code ? *code : tune(options, worker);
  });
}

}  // namespace tutti::perf
