#include "trace_reader.hpp"

#include <fmt/core.h>

#include <array>
#include <fstream>
#include <stdexcept>

#include "support/text.hpp"

namespace tutti::command {
namespace {

constexpr int kTraceVersion = 1;
constexpr std::size_t kMaxLineBytes = 8192;

}  // namespace

void TraceReader::read(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error(fmt::format("cannot read {}", path.string()));
  tracks_.clear();
  std::array<char, kMaxLineBytes> buffer{};
  for (int number = 1; !file.eof(); ++number) {
    try {
      if (!file.getline(buffer.data(), buffer.size()) && !file.eof())
        throw std::runtime_error("the line is too long");
      std::string_view line = trim(buffer.data());
      if (line.ends_with(',')) line.remove_suffix(1);
      if (line.empty() || line == "[" || line == "]") continue;
      Json event = Json::parse(line, nullptr, !file.eof());
      if (!event.is_discarded()) add_event(std::move(event));
    } catch (const std::exception& error) {
      throw std::runtime_error(fmt::format("{}:{} is not of a Tutti trace that can be read: {}",
                                           path.string(), number, error.what()));
    }
  }
  if (tracks_.empty()) throw std::runtime_error(fmt::format("{} holds no Tutti trace", path.string()));
}

TraceReader::Track TraceReader::open_track(const Json& heading) {
  if (heading.at("format") != "tutti-trace") throw std::runtime_error("its format is another");
  if (heading.at("version") > kTraceVersion) {
    throw std::runtime_error(fmt::format("its version is {}, and this Tutti reads up to {}",
                                         heading.at("version").dump(), kTraceVersion));
  }
  const std::string hash = heading.at("communicator");
  const int rank = heading.at("rank");
  Communicator& communicator = communicators_[hash];
  communicator.name =
      heading.at("name").get<std::string>().empty() ? hash : heading.at("name").get<std::string>();
  communicator.ranks = heading.at("ranks");
  const auto [trace, is_new] = communicator.traces.try_emplace(rank);
  if (!is_new) return {};
  return {&trace->second, ++processes_, fmt::format("communicator {}, rank {}", communicator.name, rank)};
}

void TraceReader::add_event(Json event) {
  const int process = event.at("pid");
  const Json& name = event.at("name");
  if (name == "tutti") tracks_[process] = open_track(event.at("args"));
  if (!tracks_.contains(process)) throw std::runtime_error("an event comes before its heading");
  Track& track = tracks_[process];
  if (track.trace == nullptr) return;

  RankTrace& trace = *track.trace;
  if (name == "lost") trace.lost += event.at("args").at("launches").get<std::uint64_t>();
  if (name == "process_name") event["args"]["name"] = track.title;
  if (event.at("ph") == "X" && event.contains("args")) {
    const Json& launch = event["args"];
    const double waiting = launch.at("waiting_us");
    ++trace.launches;
    trace.waiting += waiting;
    trace.moving += launch.at("moving_us").get<double>();
    if (!trace.first) trace.first = event.at("ts").get<double>();
    trace.last = event.at("ts").get<double>() + event.at("dur").get<double>();
    if (launch.contains("number")) {  // the numbering restarts after ncclCommResume
      const std::uint64_t number = launch["number"];
      track.latest = {track.latest.first + (number <= track.latest.second ? 1 : 0), number};
      trace.waits[track.latest] = waiting;
    }
  }

  if (merged_ == nullptr) return;
  event["pid"] = track.process;
  if (event.contains("tid")) event["tid"] = track.process;
  *merged_ << (std::exchange(began_, true) ? ",\n" : "[\n") << event.dump();
}

}  // namespace tutti::command
