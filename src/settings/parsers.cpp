#include "settings/parsers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "algorithms/variants.hpp"
#include "support/text.hpp"

namespace tutti {
namespace {

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return number;
}

/// The index of `word` in `names`, ignoring case.
std::optional<std::size_t> index_in_names(std::string_view word,
                                          std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, lower_case(word));
  if (found == names.end()) return std::nullopt;
  return found - names.begin();
}

/// Parses a list such as "a,b", or "^a,b" for all except a and b. Returns a bit for each of `names`.
std::optional<std::bitset<32>> parse_list(std::string_view text,
                                          std::initializer_list<std::string_view> names) {
  const bool inverted = consume(text, "^");
  std::bitset<32> chosen;
  for (const std::string_view word : split(text, ",")) {
    const auto position = index_in_names(word, names);
    if (!position && !word.empty()) return std::nullopt;
    if (position) chosen.set(*position);
  }
  if (chosen.none()) return std::nullopt;
  for (std::size_t i = 0; inverted && i < names.size(); ++i) chosen.flip(i);
  return chosen;
}

/// Parses lists separated by semicolons. Returns the last list that has no function prefix (as in
/// "allreduce:tree"), or all of `names` if there is no such list.
std::optional<std::bitset<32>> parse_lists(std::string_view setting, std::string_view text,
                                           std::initializer_list<std::string_view> names,
                                           Settings& settings) {
  std::bitset<32> general((1UL << names.size()) - 1);
  for (const std::string_view part : split(text, ";")) {
    if (part.empty()) continue;
    const std::size_t colon = part.find(':');
    const auto chosen = parse_list(trim(part.substr(colon + 1)), names);
    if (!chosen || chosen->none()) return std::nullopt;
    if (colon == std::string_view::npos) {
      general = *chosen;
    } else {
      settings.notes.push_back(fmt::format("\"{}\" in {} has no effect in Tutti", part, setting));
    }
  }
  return general;
}

std::optional<topology::Level> parse_level(std::string_view value) {
  using enum topology::Level;
  constexpr std::array kNamed{kLoc, kNvl, kNvl, kNvb, kNvb, kPix, kPxb, kPxb, kPxb, kPhb, kSys};
  constexpr std::array kNumbered{kLoc, kPix, kPxb, kPhb, kSys};
  const auto position =
      index_in_names(value, {"loc", "nvl", "xgmi", "nvb", "c2c", "pix", "pxb", "p2c", "pxn", "phb", "sys"});
  if (position) return kNamed.at(*position);
  const auto number = parse_number<std::size_t>(value);
  return number ? std::optional(kNumbered.at(std::min(*number, kNumbered.size() - 1))) : std::nullopt;
}

/// The marks ^ and = stand before the first entry, and may be repeated before others. Fields after the port
/// are for NCCL's choice of rails.
std::optional<NicFilter> parse_nic_filter(std::string_view text) {
  NicFilter filter;
  for (std::string_view entry : split(text, ", ")) {
    const std::string_view marks = entry.substr(0, entry.find_first_not_of("^="));
    const bool excludes = marks.find('^') != std::string_view::npos;
    const bool exact = marks.find('=') != std::string_view::npos;
    if (!filter.entries.empty() && ((excludes && !filter.excludes) || (exact && !filter.exact)))
      return std::nullopt;
    filter.excludes = filter.excludes || excludes;
    filter.exact = filter.exact || exact;
    entry.remove_prefix(marks.size());
    if (entry.empty()) continue;

    const std::vector<std::string_view> fields = split(entry, ":");
    const std::string_view port = fields.size() > 1 ? fields[1] : "";
    if (fields[0].empty() || fields[0].find(';') != std::string_view::npos ||
        (!port.empty() && !(parse_number<int>(port) > 0)))
      return std::nullopt;
    filter.entries.push_back({std::string(fields[0]), parse_number<int>(port)});
  }
  return filter.entries.empty() ? std::nullopt : std::optional(filter);
}

}  // namespace

std::optional<bool> parse_switch(std::string_view text) {
  const auto position = index_in_names(text, {"0", "1", "false", "true", "no", "yes", "off", "on"});
  if (!position) return std::nullopt;
  return *position % 2 == 1;
}

std::optional<bool> parse_nonzero(std::string_view text) {
  const auto number = parse_number<std::int64_t>(text);
  return number ? std::optional(*number != 0) : parse_switch(text);
}

bool parse_debug(std::string_view value, Settings& settings) {
  using enum LogLevel;
  constexpr std::array kLevels{kNone, kNone, kVersion, kWarn, kWarn, kInfo, kInfo, kTrace};
  const auto position =
      index_in_names(value, {"none", "off", "version", "error", "warn", "info", "abort", "trace"});
  if (position) settings.log.level = kLevels.at(*position);
  return position.has_value();
}

bool parse_subsystems(std::string_view value, Settings& settings) {
  // The first five names are in the order of LogSubsystem. NCCL logs its algorithm choice under TUNING.
  constexpr std::size_t kTuning = 5;
  constexpr std::size_t kAll = 6;
  const bool inverted = consume(value, "^");
  const auto chosen = parse_list(
      value, {"init",  "coll", "p2p",   "env",  "reg",       "tuning",  "all", "shm",     "net",    "graph",
              "alloc", "call", "proxy", "nvls", "bootstrap", "profile", "ras", "destroy", "kernel", "verbs"});
  if (!chosen) return false;
  LogSubsystemSet subsystems(chosen->to_ulong());
  if (chosen->test(kTuning)) subsystems.set(static_cast<std::size_t>(LogSubsystem::kCollectives));
  if (chosen->test(kAll)) subsystems.set();
  settings.log.subsystems = inverted ? ~subsystems : subsystems;
  return true;
}

bool parse_family(std::string_view value, Settings& settings) {
  const auto position = index_in_names(value, {"af_inet", "af_inet6", "ipv4", "ipv6"});
  if (position) settings.network.ipv6 = *position % 2 == 1;
  return position.has_value();
}

bool parse_comm_id(std::string_view value, Settings& settings) {
  const std::size_t colon = value.rfind(':');
  const std::uint16_t port = parse_number<std::uint16_t>(value.substr(colon + 1)).value_or(0);
  if (colon == 0 || colon == std::string_view::npos || port == 0) return false;
  std::string_view host = value.substr(0, colon);
  if (host.ends_with(']') && consume(host, "[")) host.remove_suffix(1);
  settings.network.root_host = host;
  settings.network.root_port = port;
  return true;
}

bool parse_protocols(std::string_view value, Settings& settings) {
  constexpr std::size_t kSimple = 0;
  constexpr std::size_t kLl = 1;
  constexpr std::size_t kLl128 = 2;
  const auto chosen = parse_lists("NCCL_PROTO", value, {"simple", "ll", "ll128"}, settings);
  if (!chosen) return false;
  for (const Variant variant : kVariants) {
    if (info_of(variant).hosts == HostCount::kSeveral) continue;  // between hosts there is only Simple
    settings.choice.fallback[index_of(variant)] = uses_simple_protocol(family_of(variant))
                                                      ? chosen->test(kSimple)
                                                      : chosen->test(kLl) || chosen->test(kLl128);
  }
  settings.choice.preferred = settings.choice.fallback;
  return true;
}

bool parse_nccl_algorithms(std::string_view value, Settings& settings) {
  constexpr std::bitset<32> kOnlyRing = 1U << 0;
  constexpr std::bitset<32> kOnlyTree = 1U << 1;
  const auto chosen = parse_lists(
      "NCCL_ALGO", value,
      {"ring", "tree", "collnet", "collnetdirect", "collnetchain", "nvls", "nvlstree", "pat"}, settings);
  if (!chosen) return false;
  if (*chosen == kOnlyRing) {
    settings.choice.preferred.reset().set(index_of(Variant::kRing));
  } else if (*chosen == kOnlyTree) {
    settings.choice.preferred.reset().set(index_of(Variant::kTree)).set(index_of(Variant::kDoubleTree));
  } else {
    settings.notes.emplace_back("NCCL_ALGO has no effect in Tutti unless it is Ring or Tree");
  }
  return true;
}

/// TUTTI_ALGO. A name without its protocol, such as one-shot, stands for all of its variants.
bool parse_variants(std::string_view value, Settings& settings) {
  const std::string wanted = normalize_name(value);
  VariantSet chosen;
  for (const Variant variant : kVariants) {
    const std::string name = normalize_name(name_of(variant));
    chosen[index_of(variant)] = name == wanted || name == wanted + "word" || name == wanted + "packet" ||
                                name == wanted + "lamport" || name == wanted + "bulk";
  }
  if (chosen.any()) settings.choice.preferred = chosen;
  return chosen.any() || wanted == "auto";
}

bool parse_p2p_level(std::string_view value, Settings& settings) {
  settings.p2p_level = parse_level(value);
  return settings.p2p_level.has_value();
}

bool parse_gdr_level(std::string_view value, Settings& settings) {
  const std::optional<topology::Level> level = parse_level(value);
  if (level) settings.fabric.gdr_level = *level;
  return level.has_value();
}

bool parse_ib_disable(std::string_view value, Settings& settings) {
  const std::optional<bool> disabled = parse_nonzero(value);
  settings.fabric.rdma = !disabled.value_or(false);
  return disabled.has_value();
}

/// Any name but Socket is that of NCCL's own RDMA transport or of a plug-in.
bool parse_net(std::string_view value, Settings& settings) {
  const bool sockets = index_in_names(value, {"socket", "sockets", "tcp"}).has_value();
  settings.fabric.rdma = settings.fabric.rdma && !sockets;
  settings.fabric.asks_for_rdma = !sockets;
  return true;
}

/// A value that cannot be read may have been meant to keep traffic off any NIC.
bool parse_hca(std::string_view value, Settings& settings) {
  const std::optional<NicFilter> filter = parse_nic_filter(value);
  settings.fabric.nics = filter.value_or(NicFilter{});
  settings.fabric.rdma = settings.fabric.rdma && filter;
  return filter.has_value();
}

bool parse_gid_index(std::string_view value, Settings& settings) {
  settings.fabric.gid_index = parse_number<unsigned>(value);
  return settings.fabric.gid_index || value == "-1";
}

bool parse_traffic_class(std::string_view value, Settings& settings) {
  const std::optional<std::uint8_t> traffic_class = parse_number<std::uint8_t>(value);
  if (traffic_class > 0) settings.fabric.traffic_class = traffic_class;
  return traffic_class || value == "-1";
}

bool parse_graph_mixing(std::string_view value, Settings& settings) {
  settings.graph_mixing = parse_nonzero(value);
  return settings.graph_mixing.has_value();
}

bool parse_min_blocks(std::string_view value, Settings& settings) {
  const std::optional<std::uint32_t> blocks = parse_number<std::uint32_t>(value);
  if (blocks) settings.min_blocks = blocks;
  return blocks.has_value();
}

bool parse_max_blocks(std::string_view value, Settings& settings) {
  const std::optional<std::uint32_t> blocks = parse_number<std::uint32_t>(value);
  if (blocks > 0U) settings.max_blocks = blocks;
  return blocks > 0U;
}

/// RCCL raises 0 to 1 under this name, and ignores it under the newer one.
bool parse_max_channels(std::string_view value, Settings& settings) {
  return parse_max_blocks(value == "0" ? "1" : value, settings);
}

bool parse_proxy_threads(std::string_view value, Settings& settings) {
  const std::optional<std::uint32_t> threads = parse_number<std::uint32_t>(value);
  if (threads > 0U) settings.proxy_threads = threads;
  return threads.has_value();
}

bool parse_buff_size(std::string_view value, Settings& settings) {
  const std::uint64_t bytes = parse_number<std::uint64_t>(value).value_or(0);
  if (bytes > 0)
    settings.buff_size = static_cast<std::uint32_t>(std::min<std::uint64_t>(bytes, CommLimits::kNone));
  return bytes > 0;
}

bool parse_blocking(std::string_view value, Settings& settings) {
  settings.blocking = parse_switch(value);
  return settings.blocking.has_value();
}

bool parse_seconds(std::string_view value, std::optional<std::chrono::duration<double>>& time) {
  constexpr double kMaxSeconds = 1e9;
  const double seconds = parse_number<double>(value).value_or(-1);
  if (!(seconds >= 0 && seconds <= kMaxSeconds)) return false;
  time.reset();
  if (seconds > 0) time = std::chrono::duration<double>(seconds);
  return true;
}

bool parse_host_timeout(std::string_view value, Settings& settings) {
  const std::uint32_t seconds = parse_number<std::uint32_t>(value).value_or(0);
  settings.network.host_timeout = std::chrono::seconds(seconds);
  return seconds >= 2 && seconds <= 86400;
}

bool parse_stack_bytes(std::string_view value, Settings& settings) {
  const std::optional<std::uint32_t> bytes = parse_number<std::uint32_t>(value);
  if (bytes) settings.stack = {StackPolicy::Mode::kBytes, *bytes};
  return bytes.has_value();
}

bool parse_stack_override(std::string_view value, Settings& settings) {
  return value == "0" || parse_stack_bytes(value, settings);
}

bool parse_set_stack(std::string_view value, Settings& settings) {
  using enum StackPolicy::Mode;
  const std::optional<bool> sets = parse_switch(value);
  if (sets == false) settings.stack.mode = kOff;
  if (sets == true && settings.stack.mode != kBytes) settings.stack.mode = kFit;
  return sets.has_value();
}

bool parse_stack_limit(std::string_view value, Settings& settings) {
  const auto position = index_in_names(value, {"auto", "fit", "off"});
  if (position) settings.stack.mode = static_cast<StackPolicy::Mode>(*position);
  return position.has_value() || parse_stack_bytes(value, settings);
}

bool parse_reproducible(std::string_view value, Settings& settings) {
  const std::optional<bool> reproducible = parse_switch(value);
  settings.choice.reproducible = reproducible.value_or(false);
  return reproducible.has_value();
}

bool parse_batch_path(std::string_view value, Settings& settings) {
  const auto position = index_in_names(value, {"plain", "graph"});
  if (position) settings.batch_path = static_cast<BatchPath>(*position);
  return position.has_value() || lower_case(value) == "auto";
}

bool parse_batch_cache(std::string_view value, Settings& settings) {
  settings.batch_cache = parse_number<std::uint32_t>(value).value_or(0);
  return settings.batch_cache >= 1 && settings.batch_cache <= 1024;
}

}  // namespace tutti
