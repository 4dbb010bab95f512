// Parsing of the JSON files in a Hugging Face folder.
#pragma once

#include <nlohmann/json.hpp>
#include <span>
#include <string_view>

#include "bert/failure.hpp"

namespace tutti::bert {

/// Throws, with the line and the column of a mistake, unless `file` holds an object.
inline nlohmann::json parse_json_object(std::span<const std::byte> file) {
  constexpr std::size_t kMaxBytes = std::size_t{4} << 20;
  if (file.size() > kMaxBytes) fail("it has {} bytes, past the limit of {}", file.size(), kMaxBytes);
  try {
    auto json =
        nlohmann::json::parse(std::string_view(reinterpret_cast<const char*>(file.data()), file.size()));
    if (!json.is_object()) fail("it is not a JSON object");
    return json;
  } catch (const nlohmann::json::exception& error) {
    const std::string_view cause = error.what();  // starts with the exception's name
    fail("it is not a JSON object: {:.200}", cause.substr(cause.find(' ') + 1));
  }
}

}  // namespace tutti::bert
