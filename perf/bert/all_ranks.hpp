// Steps that may fail on some ranks and not on others.
#pragma once

#include <array>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <type_traits>
#include <utility>

#include "job.hpp"

namespace tutti::bert {

/// Thrown by all ranks at the same point, so no rank is left waiting.
struct SharedFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// All ranks run `body`, which must not wait for other ranks. If it throws on any, all throw a SharedFailure
/// with the first such rank's message.
template <class Body>
auto run_on_all_ranks(perf::Worker& worker, Body body) {
  if constexpr (std::is_void_v<decltype(body())>) {
    struct {
      bool failed = false;
      std::array<char, 1024> message{};
    } own;
    try {
      body();
    } catch (const std::exception& error) {
      own.failed = true;
      std::string_view(error.what()).copy(own.message.data(), own.message.size() - 1);
    }
    for (const auto& [failed, message] : worker.all_gather(own)) {
      if (failed) throw SharedFailure(message.data());
    }
  } else {
    std::optional<decltype(body())> result;
    run_on_all_ranks(worker, [&] { result.emplace(body()); });
    return std::move(*result);  // NOLINT(bugprone-unchecked-optional-access): had `body` thrown, so would we
  }
}

}  // namespace tutti::bert
