// The parser of each setting's value. See Setting::parse.
#pragma once

#include <chrono>
#include <optional>
#include <string_view>

#include "settings/settings.hpp"

namespace tutti {

/// 0 or 1, false or true, no or yes, off or on.
std::optional<bool> parse_switch(std::string_view text);
/// For the switches that RCCL turns on with any number but 0.
std::optional<bool> parse_nonzero(std::string_view text);
/// 0 unsets `time`.
bool parse_seconds(std::string_view value, std::optional<std::chrono::duration<double>>& time);

bool parse_debug(std::string_view value, Settings& settings);
bool parse_subsystems(std::string_view value, Settings& settings);
bool parse_family(std::string_view value, Settings& settings);
bool parse_comm_id(std::string_view value, Settings& settings);
bool parse_protocols(std::string_view value, Settings& settings);
bool parse_nccl_algorithms(std::string_view value, Settings& settings);
bool parse_variants(std::string_view value, Settings& settings);
bool parse_p2p_level(std::string_view value, Settings& settings);
bool parse_gdr_level(std::string_view value, Settings& settings);
bool parse_ib_disable(std::string_view value, Settings& settings);
bool parse_net(std::string_view value, Settings& settings);
bool parse_hca(std::string_view value, Settings& settings);
bool parse_gid_index(std::string_view value, Settings& settings);
bool parse_traffic_class(std::string_view value, Settings& settings);
bool parse_graph_mixing(std::string_view value, Settings& settings);
bool parse_min_blocks(std::string_view value, Settings& settings);
bool parse_max_blocks(std::string_view value, Settings& settings);
bool parse_max_channels(std::string_view value, Settings& settings);
bool parse_proxy_threads(std::string_view value, Settings& settings);
bool parse_buff_size(std::string_view value, Settings& settings);
bool parse_blocking(std::string_view value, Settings& settings);
bool parse_host_timeout(std::string_view value, Settings& settings);
bool parse_stack_bytes(std::string_view value, Settings& settings);
bool parse_stack_override(std::string_view value, Settings& settings);
bool parse_set_stack(std::string_view value, Settings& settings);
bool parse_stack_limit(std::string_view value, Settings& settings);
bool parse_reproducible(std::string_view value, Settings& settings);
bool parse_batch_path(std::string_view value, Settings& settings);
bool parse_batch_cache(std::string_view value, Settings& settings);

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

template <std::optional<std::chrono::duration<double>> Settings::* kTime>
bool parse_time(std::string_view value, Settings& settings) {
  return parse_seconds(value, settings.*kTime);
}

}  // namespace tutti
