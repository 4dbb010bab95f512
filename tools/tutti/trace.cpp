// `tutti trace`: merges the ranks' timelines and reports the straggler.
#include <fmt/core.h>

#include <fstream>
#include <set>
#include <stdexcept>

#include "commands.hpp"
#include "trace_reader.hpp"

namespace tutti::command {
namespace {

namespace fs = std::filesystem;

/// Expands each folder in `paths` to the ranks' trace files in it.
std::set<fs::path> list_traces(const std::vector<std::string>& paths) {
  std::set<fs::path> files;
  for (const std::string& path : paths) {
    if (!fs::is_directory(path)) {
      files.insert(path);
      continue;
    }
    for (const fs::path& file : fs::directory_iterator(path)) {
      if (file.extension() == ".json" && file.stem().string().find("-rank") == 16) files.insert(file);
    }
  }
  if (files.empty()) throw std::runtime_error("there is no trace there; run the job with TUTTI_TRACE=FOLDER");
  return files;
}

void report(const TraceReader::Communicator& communicator) {
  std::vector<int> numbers;
  std::vector<RankTrace> ranks;
  for (const auto& [number, trace] : communicator.traces) {
    numbers.push_back(number);
    ranks.push_back(trace);
  }
  const StragglerReport analysis = find_straggler(ranks);

  fmt::print("communicator {}: {} collectives on {} ranks in {:.3f} ms\n", communicator.name,
             analysis.collectives, communicator.ranks, analysis.span / 1000);
  fmt::print("{:>6}{:>10}{:>13}{:>12}{:>11}{:>19}\n", "rank", "launches", "waiting ms", "moving ms",
             "came last", "delayed others ms");
  std::uint64_t lost = 0;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    fmt::print("{:>6}{:>10}{:>13.3f}{:>12.3f}{:>11}{:>19.3f}\n", numbers[i], ranks[i].launches,
               ranks[i].waiting / 1000, ranks[i].moving / 1000, analysis.lateness[i].came_last,
               analysis.lateness[i].delay / 1000);
    lost += ranks[i].lost;
  }
  if (lost != 0) fmt::print("{} launches came too fast to be recorded.\n", lost);
  if (std::ssize(ranks) < communicator.ranks) {
    fmt::print("{} ranks have no trace here, and the straggler may be one of those.\n",
               communicator.ranks - std::ssize(ranks));
  }
  if (!analysis.straggler) return fmt::print("No rank stands out as late.\n");
  fmt::print("The straggler is rank {}: it kept the others waiting for {:.0f}% of the time.\n",
             numbers[*analysis.straggler],
             100 * analysis.lateness[*analysis.straggler].delay / analysis.span);
}

}  // namespace

int trace(const std::vector<std::string>& paths, const std::string& output) {
  const std::set<fs::path> files = list_traces(paths);
  std::ofstream merged;
  if (!output.empty()) {
    for (std::error_code absent; const fs::path& file : files) {
      if (fs::equivalent(file, output, absent))
        throw std::runtime_error(fmt::format("{} is one of the traces", output));
    }
    merged.open(output);
  }
  TraceReader reader(output.empty() ? nullptr : &merged);
  for (const fs::path& file : files) reader.read(file);
  if (!output.empty() && !(merged << "\n]\n" << std::flush))
    throw std::runtime_error(fmt::format("cannot write {}", output));
  for (const auto& [hash, communicator] : reader.communicators()) report(communicator);
  return 0;
}

}  // namespace tutti::command
