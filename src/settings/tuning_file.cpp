// In a tuning file, "medium" is the interconnect, and "lanes" the threads of a block.

#include "settings/tuning_file.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>

#include "algorithms/variants.hpp"
#include "plan/planner.hpp"
#include "plan/signature.hpp"
#include "support/error.hpp"
#include "support/files.hpp"
#include "support/math.hpp"
#include "support/text.hpp"

namespace tutti {
namespace {

using Json = nlohmann::ordered_json;
using ParsedJson = nlohmann::json;  // ordered_json takes quadratic time to read an object

constexpr std::string_view kTuningFormat = "tutti-tuning";
/// Version 2 adds sections for jobs across hosts, which a reader of version 1 would apply to one host.
constexpr std::uint64_t kTuningVersion = 2;
constexpr std::size_t kMaxTuningBytes = kMiB;

/// A JSON value together with its path in the file, for error messages.
class Field {
 public:
  Field(const ParsedJson& value, std::string path) : value_(value), path_(std::move(path)) {}

  Field operator[](const char* name) const {
    const std::string path = path_.empty() ? name : path_ + '.' + name;
    if (!value_.contains(name)) fail(ncclInvalidArgument, "it has no {}", path);
    return {value_[name], path};
  }

  [[nodiscard]] bool has(const char* name) const { return value_.contains(name); }

  [[nodiscard]] std::vector<Field> items() const {
    require(value_.is_array(), "a list");
    std::vector<Field> all;
    for (const ParsedJson& item : value_) all.emplace_back(item, fmt::format("{}[{}]", path_, all.size()));
    return all;
  }

  [[nodiscard]] std::string text() const {
    require(value_.is_string(), "text");
    return value_;
  }

  template <class Number>
  [[nodiscard]] Number integer(Number min_value, Number max_value) const {
    require(value_.is_number_unsigned() && std::cmp_less_equal(min_value, value_.get<std::uint64_t>()) &&
                std::cmp_less_equal(value_.get<std::uint64_t>(), max_value),
            fmt::format("a whole number from {} to {}", min_value, max_value));
    return value_;
  }

  template <class Enum>
  [[nodiscard]] Enum one_of(std::span<const std::string_view> names) const {
    const auto found = std::ranges::find(names, lower_case(trim(text())), lower_case);
    require(found != names.end(), fmt::format("a name such as {}", names.front()));
    return static_cast<Enum>(found - names.begin());
  }

  /// For an informational field: 0 if it is missing or not a number.
  [[nodiscard]] double optional_number(const char* name) const {
    return value_.contains(name) && value_[name].is_number() ? value_[name].get<double>() : 0;
  }

  void require(bool holds, std::string_view what) const {
    if (holds) return;
    const std::string structure = value_.is_array() ? "a list" : "an object";  // dump() would recurse
    fail(ncclInvalidArgument, "{} is {:.60}, not {}", path_,
         value_.is_structured() ? structure : value_.dump(), what);
  }

 private:
  const ParsedJson& value_;
  std::string path_;
};

ParsedJson parse_json(std::string_view text) {
  if (text.size() > kMaxTuningBytes) fail(ncclInvalidArgument, "it is longer than 1 MiB");
  try {
    return ParsedJson::parse(as_ascii(std::string(text)));
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    fail(ncclInvalidArgument, "it is not JSON: {:.200}", cause.substr(cause.find(' ') + 1));
  }
}

TuningKey parse_key(const Field& section) {
  TuningKey key{section["ranks"].integer(1, kMaxRanks),
                section["medium"].one_of<Interconnect>(kInterconnectNames),
                section["channels"].integer(1U, kMaxChannels)};
  const int hosts = section.has("hosts") ? section["hosts"].integer(1, key.ranks) : 1;
  if (hosts > 1)
    key.fabric = {hosts, section["rails"].integer(1, key.ranks / hosts),
                  section["network"].one_of<Network>(kNetworkNames)};
  return key;
}

Json format_key(const TuningKey& key) {
  Json section{{"ranks", key.ranks}, {"medium", name_of(key.interconnect)}, {"channels", key.channels}};
  if (key.fabric)
    section.update({{"hosts", key.fabric->hosts},
                    {"rails", key.fabric->rails},
                    {"network", name_of(key.fabric->network)}});
  return section;
}

MeasuredRule parse_rule(const Field& field) {
  TuningRule rule{.kind = field["collective"].one_of<Kind>(kKindNames),
                  .min_bytes = field["min_bytes"].integer<std::uint64_t>(0, UINT64_MAX),
                  .variant = field["variant"].one_of<Variant>(kVariantNames),
                  .grid = {field["blocks"].integer(1U, kMaxChannels), field["lanes"].integer(1U, 1024U)}};
  rule.max_bytes = field["max_bytes"].integer<std::uint64_t>(rule.min_bytes, UINT64_MAX);
  field["lanes"].require(std::has_single_bit(rule.grid.threads), "a power of two");
  return {rule, field.optional_number("default_us"), field.optional_number("tuned_us"),
          field.optional_number("noise")};
}

Json format_rule(const MeasuredRule& tuned) {
  const auto rounded = [](double value) { return std::round(value * 1000) / 1000; };
  const TuningRule& rule = tuned.rule;
  return {{"collective", name_of(rule.kind)},
          {"min_bytes", rule.min_bytes},
          {"max_bytes", rule.max_bytes},
          {"variant", name_of(rule.variant)},
          {"blocks", rule.grid.blocks},
          {"lanes", rule.grid.threads},
          {"default_us", rounded(tuned.default_microseconds)},
          {"tuned_us", rounded(tuned.tuned_microseconds)},
          {"noise", rounded(tuned.noise)}};
}

}  // namespace

TuningKey TuningKey::of(const MachineModel& machine) {
  const Placement& placement = machine.placement;
  TuningKey key{placement.ranks(), machine.interconnect, machine.neighbour_layout().channels()};
  if (machine.fabric) key.fabric = {placement.hosts(), placement.min_local_ranks(), machine.fabric->network};
  return key;
}

std::string TuningKey::text() const {
  std::string all = fmt::format("{} ranks, {} and {} channels", ranks, name_of(interconnect), channels);
  if (fabric)
    all += fmt::format(", on {} hosts with {} rails over {}", fabric->hosts, fabric->rails,
                       name_of(fabric->network));
  return all;
}

std::vector<TuningRule> Tuning::rules_for(const TuningKey& key) const {
  std::vector<TuningRule> rules;
  for (const Section& section : sections) {
    if (section.key != key) continue;
    for (const MeasuredRule& tuned : section.rules) rules.push_back(tuned.rule);
  }
  return rules;
}

std::uint64_t Tuning::hash() const {
  std::uint64_t all = 0;
  const auto add = [&](auto... values) {
    ((all = hash_combine(all, static_cast<std::uint64_t>(values))), ...);
  };
  for (const auto& [key, rules] : sections) {
    for (const MeasuredRule& tuned : rules) {
      const TuningRule& rule = tuned.rule;
      add(std::hash<std::string>{}(device), key.ranks, key.interconnect, key.channels);
      if (const auto fabric = key.fabric) add(fabric->hosts, fabric->rails, fabric->network);
      add(rule.kind, rule.min_bytes, rule.max_bytes, rule.variant, rule.grid.blocks, rule.grid.threads);
    }
  }
  return all;
}

Tuning parse_tuning(std::string_view text) {
  const ParsedJson json = parse_json(text);
  const Field root(json, "");
  root["format"].require(root["format"].text() == kTuningFormat, kTuningFormat);
  if (const auto version = root["version"].integer<std::uint64_t>(1, UINT64_MAX); version > kTuningVersion) {
    fail(ncclInvalidArgument, "its version is {}, and this Tutti reads up to {}", version, kTuningVersion);
  }

  Tuning tuning{root["device"].text()};
  for (const Field& field : root["sections"].items()) {
    Tuning::Section& section = tuning.sections.emplace_back();
    section.key = parse_key(field);
    for (const Field& rule : field["rules"].items()) section.rules.push_back(parse_rule(rule));
  }
  return tuning;
}

Tuning read_tuning(const std::string& path) {
  try {
    const std::optional<std::string> text = read_start_of(path, kMaxTuningBytes + 1);
    if (!text) fail_system("read it");
    return parse_tuning(*text);
  } catch (const Error& error) {
    fail(ncclInvalidArgument,
         "the tuning file {} is of no use: {}; run `tutti tune` again, or unset TUTTI_TUNING_FILE", path,
         error.what());
  }
}

std::string format_tuning(const Tuning& tuning) {
  Json sections = Json::array();
  for (const auto& [key, rules] : tuning.sections) {
    Json formatted = Json::array();
    for (const MeasuredRule& rule : rules) formatted.push_back(format_rule(rule));
    sections.emplace_back(format_key(key))["rules"] = formatted;
  }
  // The lowest version that can hold the sections, so that earlier releases read all that they can.
  const bool spans_hosts = std::ranges::any_of(
      tuning.sections, [](const Tuning::Section& one) { return one.key.fabric.has_value(); });
  const Json file{{"format", kTuningFormat},
                  {"version", spans_hosts ? kTuningVersion : 1},
                  {"device", tuning.device},
                  {"sections", sections}};
  return file.dump(2) + '\n';
}

}  // namespace tutti
