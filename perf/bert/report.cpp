#include "bert/report.hpp"

#include <fmt/core.h>
#include <tutti/config.h>

#include <algorithm>

namespace tutti::bert {
namespace {

std::string format_latency(std::string_view title, const Latency& latency, const Batch& batch) {
  return fmt::format("{:<24}{:10.3f} ms  {:.2f} sequences/s{}\n", title, latency.seconds * 1e3,
                     static_cast<double>(batch.sequences) / latency.seconds,
                     latency.replayed ? ", as a graph" : "");
}

/// The first two modes are the serial ones, "unfused" and "off". The faster of the two is the baseline.
std::string format_modes(const Timing& timing, const Batch& batch) {
  const double serial = std::min(timing.modes.at(0).latency.seconds, timing.modes.at(1).latency.seconds);
  const double compute = timing.compute.seconds;
  const double hideable = std::min(compute, serial - compute);
  std::string text =
      fmt::format("\n# {:<8} {:>12} {:>12} {:>12} {:>11} {:>7}  {}\n", "overlap", "latency (ms)",
                  "sequences/s", "exposed (ms)", "over serial", "hidden", "how");
  for (const auto& [name, description, latency] : timing.modes) {
    const double seconds = latency.seconds;
    text += fmt::format("  {:<8} {:12.3f} {:12.2f} {:12.3f} {:11.3f} {:>7}  {}{}\n", name, seconds * 1e3,
                        static_cast<double>(batch.sequences) / seconds,
                        std::max(seconds - compute, 0.0) * 1e3, seconds / serial,
                        hideable > 0 ? fmt::format("{:.2f}", (serial - seconds) / hideable) : "-",
                        description, latency.replayed ? ", as a graph" : "");
  }
  return text;
}

}  // namespace

std::string format_heading(const Options& options, const Config& config, const Batch& batch, int ranks) {
  std::string text = fmt::format("# Tutti {}, {} back end, {}; ranks: {}\n", TUTTI_VERSION, TUTTI_BACKEND,
                                 harness::describe_device().name, ranks);
  text += fmt::format("# {}: {} layers, {} hidden, {} heads, {} feed-forward\n",
                      options.model.empty() ? "BERT-Large on seeded weights" : options.model, config.layers,
                      config.hidden, config.heads, config.intermediate);
  text += fmt::format("# batch {}, sequence {}, {}\n", batch.sequences, batch.length, name_of(options.type));
  if (!options.versus.empty()) text += fmt::format("# peer: {}\n", options.versus);
  return text;
}

std::string format_gemms(const Plan& plan, const Blas& blas) {
  std::string text = fmt::format("\n# GEMMs of rank 0, by {}\n", blas.name());
  text += fmt::format("# {:<10} {:>6} {:>7} {:>6} {:>6} {:>7} {:>6} {:>12} {:>12} {:>9}\n", "name", "count",
                      "m", "n", "k", "layout", "tried", "default (us)", "chosen (us)", "TFLOP/s");
  for (const Choice& choice : plan.choices()) {
    const Gemm& gemm = choice.gemm;
    text += fmt::format("  {:<10} {:6} {:7} {:6} {:6} {:>7} {:6} {:12.1f} {:12.1f} {:9.3f}\n", choice.name,
                        gemm.count, gemm.m, gemm.n, gemm.k, gemm.layout == Layout::kNByK ? "n*k" : "k*n",
                        choice.tried, choice.default_seconds * 1e6, choice.seconds * 1e6, choice.tflops());
  }
  return text + '\n';
}

std::string format_warnings(const Plan& plan, const Blas& blas, int rank) {
  std::string text;
  for (const Choice& choice : plan.choices()) {
    if (!choice.slow) continue;
    text += fmt::format(
        "tutti-bert: rank {}: warning: the {} GEMM ({} x {} x {}) reaches {:.3g} TFLOP/s at best, and a "
        "large one "
        "{:.3g}. Unless the device is busy, {} lacks a good kernel for it: try another version, type or "
        "batch size\n",
        rank, choice.name, choice.gemm.m, choice.gemm.n, choice.gemm.k, choice.tflops(), plan.large.tflops(),
        blas.name());
  }
  return text;
}

std::string format_timing(const Timing& timing, const Batch& batch) {
  // The three passes are timed separately, so noise can break gemms <= compute <= whole.
  const double whole = timing.whole.seconds;
  const double compute = std::min(timing.compute.seconds, whole);
  const double gemms = std::min(timing.gemms.seconds, compute);
  const auto part = [&](std::string_view title, double seconds) {
    return fmt::format("{:<24}{:10.3f} ms  {:4.1f}%\n", title, seconds * 1e3, 100 * seconds / whole);
  };
  std::string text = format_latency("latency", timing.whole, batch) + part("GEMM", gemms) +
                     part("other kernels", compute - gemms) + part("exposed communication", whole - compute);
  if (timing.peer) {
    text += format_latency("peer latency", *timing.peer, batch);
    text += fmt::format("{:<24}{:10.3f}\n", "peer ratio", timing.peer->seconds / whole);
  }
  return timing.modes.size() > 1 ? text + format_modes(timing, batch) : text;
}

}  // namespace tutti::bert
