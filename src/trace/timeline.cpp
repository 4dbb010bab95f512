#include "trace/timeline.hpp"

#include <fmt/format.h>
#include <tutti/config.h>

#include <algorithm>
#include <filesystem>
#include <iterator>

#include "algorithms/variants.hpp"
#include "plan/planner.hpp"
#include "plan/signature.hpp"
#include "support/error.hpp"
#include "support/log.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

namespace tutti::trace {
namespace {

using Type = TraceTag::Type;

/// Formats with integers, because a double would lose digits.
std::string microseconds(std::uint64_t nanoseconds) {
  return fmt::format("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
}

std::string_view title_of(const TraceTag& tag) {
  constexpr std::array<std::string_view, 5> kTitles{"", "Fused", "SendRecv", "Signal", "WaitSignal"};
  return tag.type == Type::kCollective ? name_of(kind_in(tag.signature))
                                       : kTitles.at(static_cast<std::size_t>(tag.type));
}

/// The JSON arguments that only collectives have.
std::string describe_collective(const TraceRecord& record) {
  const TraceTag& tag = record.tag;
  if (tag.type != Type::kCollective && tag.type != Type::kFusion) return "";
  std::string_view variant = tag.type == Type::kFusion ? "fused" : name_of(static_cast<Variant>(tag.variant));
  if (record.zero_copy != 0) variant = "zero-copy";
  return fmt::format(R"("number":{},"call":"{}","variant":"{}",)", record.collectives_before + 1,
                     describe_signature(tag.signature), variant);
}

}  // namespace

Timeline::Timeline(const std::string& folder, const TimelineHeader& header)
    : path_(fmt::format("{}/{:016x}-rank{}.json", folder, header.communicator, header.rank)),
      rank_(header.rank) {
  std::error_code reported_below;
  std::filesystem::create_directories(folder, reported_below);
  file_.open(path_);
  if (!file_) fail_system("write " + path_);
  pending_ = fmt::format(
      "[\n"
      R"({{"ph":"M","name":"tutti","pid":{0},"args":{{"format":"tutti-trace","version":1,"tutti":"{1}",)"
      R"("communicator":"{2:016x}","name":{3},"rank":{0},"ranks":{4},"host":{5},"device":{6}}}}},)"
      "\n"
      R"({{"ph":"M","name":"process_name","pid":{0},"args":{{"name":"rank {0}"}}}})",
      rank_, TUTTI_VERSION, header.communicator, json_string(header.name), header.ranks,
      json_string(host_name()), json_string(header.device));
  flush();
}

void Timeline::add_slice(std::string_view name, std::uint64_t start, std::uint64_t end,
                         std::string_view arguments) {
  fmt::format_to(std::back_inserter(pending_),
                 ",\n"
                 R"({{"ph":"X","name":"{}","pid":{},"tid":{},"ts":{},"dur":{}{}}})",
                 name, rank_, rank_, microseconds(start), microseconds(end - start), arguments);
}

void Timeline::add(const TraceRecord& record) {
  // The clocks agree only to about a microsecond and are resynchronized. Slices must still not overlap.
  const TraceTag& tag = record.tag;
  const std::uint64_t start = std::max({record.start, latest_end_, tag.queued});
  const std::uint64_t length = record.end - record.start;
  const std::uint64_t waited = std::min(record.waited, length);
  latest_end_ = start + length;

  add_slice(
      title_of(tag), start, latest_end_,
      fmt::format(R"(,"args":{{{}"calls":{},"bytes":{},"queued_us":{},"waiting_us":{},"moving_us":{}}})",
                  describe_collective(record), tag.calls, tag.bytes,
                  tag.queued != 0 ? microseconds(start - tag.queued) : "null", microseconds(waited),
                  microseconds(length - waited)));
  add_slice("waiting for peers", start, start + waited);
  add_slice("moving data", start + waited, latest_end_);
  if (tag.queued == 0) return;
  ++launches_;
  for (const auto& [phase, time] : {std::pair{'b', tag.queued}, {'e', start}}) {
    fmt::format_to(
        std::back_inserter(pending_),
        ",\n"
        R"({{"ph":"{}","name":"queued","cat":"tutti","id2":{{"local":"{:#x}"}},"pid":{},"tid":{},"ts":{}}})",
        phase, launches_, rank_, rank_, microseconds(time));
  }
}

void Timeline::add_gap(std::uint64_t launches) {
  fmt::format_to(std::back_inserter(pending_),
                 ",\n"
                 R"({{"ph":"i","name":"lost","pid":{},"tid":{},"ts":{},"args":{{"launches":{}}}}})",
                 rank_, rank_, microseconds(latest_end_), launches);
}

void Timeline::flush() {
  if (!(file_ << pending_ << std::flush)) warn_once(fmt::format("cannot write all of the trace {}", path_));
  pending_.clear();
}

void Timeline::close() {
  pending_ += "\n]\n";
  flush();
  file_.close();
}

}  // namespace tutti::trace
