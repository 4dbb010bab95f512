// The table of settings, and the parser of each value.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "algorithms/variants.hpp"
#include "settings/settings.hpp"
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

std::optional<bool> parse_switch(std::string_view text) {
  const auto position = index_in_names(text, {"0", "1", "false", "true", "no", "yes", "off", "on"});
  if (!position) return std::nullopt;
  return *position % 2 == 1;
}

/// For the switches that RCCL turns on with any number but 0.
std::optional<bool> parse_nonzero(std::string_view text) {
  const auto number = parse_number<std::int64_t>(text);
  return number ? std::optional(*number != 0) : parse_switch(text);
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
  const auto chosen = parse_lists("NCCL_PROTO", value, {"simple", "ll", "ll128"}, settings);
  if (!chosen) return false;
  for (const Variant variant : kVariants) {
    if (info_of(variant).hosts == HostCount::kSeveral) continue;  // between hosts there is only Simple
    settings.choice.fallback[index_of(variant)] =
        uses_simple_protocol(family_of(variant)) ? chosen->test(0) : chosen->test(1) || chosen->test(2);
  }
  settings.choice.preferred = settings.choice.fallback;
  return true;
}

bool parse_nccl_algorithms(std::string_view value, Settings& settings) {
  const auto chosen = parse_lists(
      "NCCL_ALGO", value,
      {"ring", "tree", "collnet", "collnetdirect", "collnetchain", "nvls", "nvlstree", "pat"}, settings);
  if (!chosen) return false;
  if (*chosen == 1) {
    settings.choice.preferred.reset().set(index_of(Variant::kRing));
  } else if (*chosen == 2) {
    settings.choice.preferred.reset().set(index_of(Variant::kTree)).set(index_of(Variant::kDoubleTree));
  } else {
    settings.notes.emplace_back("NCCL_ALGO has no effect in Tutti unless it is Ring or Tree");
  }
  return true;
}

/// What parse_variants() accepts, as text.
constexpr auto kVariantValues = [] {
  std::array<char, 32 * kMaxVariants> text{};
  auto* end = std::ranges::copy(std::string_view("auto, one-shot, two-shot"), text.data()).out;
  for (const Variant variant : kVariants) {
    end = std::ranges::copy(std::string_view(variant == kVariants.back() ? " or " : ", "), end).out;
    end = std::ranges::copy(name_of(variant), end).out;
  }
  return text;
}();

bool parse_variants(std::string_view value, Settings& settings) {
  const std::string wanted = normalize_name(value);
  VariantSet chosen;
  for (const Variant variant : kVariants) {
    const std::string name = normalize_name(name_of(variant));
    chosen[index_of(variant)] =
        name == wanted || name == wanted + "word" || name == wanted + "packet" || name == wanted + "bulk";
  }
  if (chosen.any()) settings.choice.preferred = chosen;
  return chosen.any() || wanted == "auto";
}

template <bool Settings::* kEnabled, auto kParse = parse_switch>
bool parse_enable(std::string_view value, Settings& settings) {
  const std::optional<bool> enabled = kParse(value);
  settings.*kEnabled = enabled.value_or(true);
  return enabled.has_value();
}

template <bool Settings::* kEnabled>
bool parse_disable(std::string_view value, Settings& settings) {
  const std::optional<bool> disabled = parse_switch(value);
  settings.*kEnabled = !disabled.value_or(false);
  return disabled.has_value();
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

template <std::optional<std::chrono::duration<double>> Settings::* kTime>
bool parse_time(std::string_view value, Settings& settings) {
  const double seconds = parse_number<double>(value).value_or(-1);
  if (!(seconds >= 0 && seconds <= 1e9)) return false;
  (settings.*kTime).reset();
  if (seconds > 0) settings.*kTime = std::chrono::duration<double>(seconds);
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

bool store_text(std::string_view value, std::string& field) {
  field = value;
  return true;
}

constexpr std::array kSettings{
    Setting{"NCCL_CONF_FILE", "a path",
            "Read in place of `~/.rccl.conf` and `~/.nccl.conf`. From the environment only.",
            [](std::string_view, Settings&) { return true; }},
    Setting{"NCCL_DEBUG", "NONE, VERSION, WARN, INFO or TRACE",
            "What to print. WARN: errors and fallbacks. INFO: also each communicator's set-up, and the "
            "variant taken "
            "whenever a call differs from the one before. TRACE: every call. Default: NONE.",
            parse_debug},
    Setting{"NCCL_DEBUG_SUBSYS",
            "a list of INIT, COLL, P2P, ENV, REG, ALL and NCCL's other names, or ^ and such a list",
            "Which INFO and TRACE messages to print, or with ^ to leave out. Default: ALL.",
            parse_subsystems},
    Setting{"NCCL_DEBUG_FILE", "a path",
            "Messages are appended there. `%h` stands for the host and `%p` for the process. Default: "
            "standard output.",
            [](std::string_view value, Settings& settings) { return store_text(value, settings.log.file); }},
    Setting{"NCCL_SOCKET_IFNAME", "a list of name prefixes; with = whole names; with ^ those to avoid",
            "The interface on which ranks listen for each other, and that a fabric over IP uses. Default: "
            "loopback if all ranks are on one machine, or else one that leads to the others.",
            [](std::string_view value, Settings& settings) {
              return store_text(value, settings.network.interfaces);
            }},
    Setting{"NCCL_SOCKET_FAMILY", "AF_INET or AF_INET6",
            "The address family to listen on. Default: AF_INET where there is one.", parse_family},
    Setting{"NCCL_SOCKET_NTHREADS", "a whole number",
            "A GPU rank's proxy threads over TCP, each with its own connections; 8 at most, and the lowest "
            "of all ranks holds. Default: one for each core that a rank has to spare. NCCL counts them for "
            "each connection, so a value that suits it may be too low.",
            parse_proxy_threads},
    Setting{"NCCL_COMM_ID", "HOST:PORT or [IPV6]:PORT",
            "Where rank 0 waits for the others. Every rank may then call `ncclGetUniqueId` itself. Such an "
            "id holds no "
            "secret: whoever reaches the port can join.",
            parse_comm_id},
    Setting{"NCCL_HOSTID", "any text",
            "Ranks whose values differ count as on different hosts, and talk through the fabric.",
            [](std::string_view value, Settings& settings) { return store_text(value, settings.host_id); }},
    Setting{"NCCL_IB_DISABLE", "0 or 1", "1 keeps the fabric off RDMA NICs. Default: 0.", parse_ib_disable},
    Setting{"NCCL_NET", "Socket, IB, or the name of a plug-in",
            "Socket is `NCCL_IB_DISABLE=1`. With any other name, a job across machines warns if it has to "
            "use TCP.",
            parse_net},
    Setting{"NCCL_IB_HCA",
            "a list of NAME or NAME:PORT, where NAME is a prefix; with = whole names; with ^ those to avoid",
            "The RDMA NICs that ranks may use. A value that cannot be read allows none. Default: all.",
            parse_hca},
    Setting{"NCCL_IB_GID_INDEX", "a whole number, or -1",
            "With RoCE, the entry of the NIC's GID table whose IP address is used. The RoCE version is the "
            "NIC's default. Default: -1, which is any.",
            parse_gid_index},
    Setting{"NCCL_IB_TC", "a whole number to 255, or -1",
            "The traffic class. libfabric sets it only on `cxi`; on other RDMA NICs it gives a warning.",
            parse_traffic_class},
    Setting{"NCCL_NET_GDR_LEVEL", "LOC, PIX, PXB, PHB, SYS, or a number from 0 to 4",
            "The farthest that a NIC accesses a GPU's memory; beyond it, and with LOC, data is staged in "
            "host memory. Default: PXB.",
            parse_gdr_level},
    Setting{"NCCL_P2P_DISABLE", "0 or 1",
            "1, on any rank, stages all traffic through shared host memory. Default: 0.",
            parse_disable<&Settings::peer_memory>},
    Setting{"NCCL_P2P_LEVEL", "LOC, NVL, XGMI, NVB, PIX, PXB, PHB, SYS, or a number from 0 to 4",
            "The farthest that a rank uses peer memory; beyond it, and with LOC, it uses shared host memory. "
            "Default: wherever the machine is known to carry it.",
            parse_p2p_level},
    Setting{"NCCL_LOCAL_REGISTER", "0 or 1",
            "0 makes `ncclCommRegister` accept buffers to no effect. Default: 1.",
            parse_enable<&Settings::local_register, parse_nonzero>},
    Setting{"NCCL_SHM_DISABLE", "0 or 1",
            "1 asks not to stage through shared host memory. Where nothing else connects the ranks it is "
            "used all the same, "
            "with a warning. Default: 0.",
            parse_disable<&Settings::shared_memory>},
    Setting{"NCCL_MIN_NCHANNELS", "a whole number", "The older name of `NCCL_MIN_CTAS`.", parse_min_blocks},
    Setting{"NCCL_MIN_CTAS", "a whole number",
            "Raises the default of `NCCL_MAX_CTAS`; overrides `minCTAs` in the config.", parse_min_blocks},
    Setting{"NCCL_MAX_NCHANNELS", "a whole number from 1", "The older name of `NCCL_MAX_CTAS`.",
            parse_max_channels},
    Setting{
        "NCCL_MAX_CTAS", "a whole number from 1",
        "The most blocks in a kernel; overrides `maxCTAs` in the config. The lowest of all ranks holds, and "
        "never more than 64. Default: 32, or an equal share of half a GPU that several ranks use.",
        parse_max_blocks},
    Setting{"NCCL_BUFFSIZE", "bytes, such as 262144",
            "The staging memory of each block. Default, and the most: 524288. The least: 4096 for each rank.",
            parse_buff_size},
    Setting{"NCCL_COMM_BLOCKING", "0 or 1", "Overrides `blocking` in the config.", parse_blocking},
    Setting{"NCCL_GRAPH_MIXING_SUPPORT", "0 or 1",
            "0 leaves it to the program to order graph launches against a communicator's other work; "
            "overrides `graphUsageMode` in the config. Default: 1.",
            parse_graph_mixing},
    Setting{"NCCL_PROTO", "a list of LL, LL128 and Simple, or ^ and such a list",
            "Simple allows the bulk variants and the ring, and either LL the others. Must be the same on all "
            "ranks.",
            parse_protocols},
    Setting{"NCCL_ALGO",
            "a list of Ring, Tree, CollnetDirect, CollnetChain, NVLS, NVLSTree and PAT, or ^ and such a list",
            "Ring alone forces the ring, and Tree alone the tree or the double tree where ranks span hosts. "
            "Anything else leaves the choice to the planner.",
            parse_nccl_algorithms},
    Setting{"TUTTI_ALGO", kVariantValues.data(),
            "Forces a variant for the collectives that it implements; overrides the two above. Must be the "
            "same on all ranks. "
            "Default: auto.",
            parse_variants},
    Setting{
        "TUTTI_REPRODUCIBLE", "0 or 1",
        "1 gives reductions across hosts the bits that they have on one: a sum in rank order, rounded once. "
        "It connects every two ranks. Must be the same on all ranks. Default: 0.",
        parse_reproducible},
    Setting{"TUTTI_TIMEOUT", "seconds, such as 30 or 0.5",
            "How long to wait for a peer, during init or in a kernel, before failing with `ncclTimeout`. "
            "Default: 0, which is no limit.",
            parse_time<&Settings::timeout>},
    Setting{"TUTTI_WARN_TIME", "seconds, such as 30 or 0.5",
            "How long to wait for a peer before a warning says who waits for whom. 0 is never. Default: 60.",
            parse_time<&Settings::warning_time>},
    Setting{"TUTTI_FAILED_REPLAY_TIME", "seconds, such as 30 or 0.5",
            "How long a process may replay graphs whose calls fail, without collecting the error, before it "
            "is ended. 0 is no limit. Default: 3.",
            parse_time<&Settings::failed_replay_time>},
    Setting{
        "TUTTI_HOST_TIMEOUT", "whole seconds from 2 to 86400",
        "How long a peer's host may be unreachable before calls fail with `ncclRemoteError`. Default: 30.",
        parse_host_timeout},
    Setting{"RCCL_STACK_SIZE_OVERRIDE", "bytes", "As `TUTTI_STACK_LIMIT` with a number. 0 counts as unset.",
            parse_stack_override},
    Setting{"NCCL_SET_STACK_SIZE", "0 or 1",
            "0 is `TUTTI_STACK_LIMIT=off`. 1 is `fit`, unless the setting above gives a number.",
            parse_set_stack},
    Setting{"TUTTI_STACK_LIMIT", "auto, fit, off or bytes",
            "What init does to the device's stack limit; overrides the two above. auto raises it if Tutti "
            "needs more, fit also lowers it to the cliff, and off leaves it. Default: auto.",
            parse_stack_limit},
    Setting{"TUTTI_FUSION", "0 or 1", "0 gives each small collective of a group its own launch. Default: 1.",
            parse_enable<&Settings::fuses>},
    Setting{"TUTTI_BATCH", "auto, graph or plain",
            "How batches are launched. Default: auto, which times both ways and takes the faster.",
            parse_batch_path},
    Setting{"TUTTI_BATCH_CACHE", "a whole number from 1 to 1024",
            "The most graphs that a batch keeps, one for each set of buffers. Default: 8.",
            parse_batch_cache},
    Setting{
        "TUTTI_TUNING_FILE", "a path",
        "A file from `tutti tune`, whose rules go before the planner's choice. Must have the same rules on "
        "all ranks.",
        [](std::string_view value, Settings& settings) { return store_text(value, settings.tuning_file); }},
    Setting{
        "TUTTI_TRACE", "a path",
        "A folder, made if need be, in which each rank of each communicator writes a timeline.",
        [](std::string_view value, Settings& settings) { return store_text(value, settings.trace_folder); }},
    Setting{
        "TUTTI_TOPOLOGY_FILE", "a path",
        "An hwloc XML export that `tutti topo` and `tutti plan` take in place of this machine. Communicators "
        "do not read it.",
        [](std::string_view value, Settings& settings) { return store_text(value, settings.topology_file); }},
};

}  // namespace

std::span<const Setting> all_settings() { return kSettings; }

}  // namespace tutti
