// How the model is split over the ranks.
#pragma once

#include "bert/failure.hpp"
#include "bert/files/checkpoint.hpp"

namespace tutti::bert {

/// What one rank computes of each layer.
struct Share {
  Range heads;
  Range context;  ///< the columns of those heads
  Range feed_forward;
};

inline Share share_of(const Config& config, std::size_t rank, std::size_t ranks) {
  const auto part = [&](std::size_t total, const char* things) {
    if (total % ranks != 0) fail("{} ranks do not divide the model's {} {}", ranks, total, things);
    return Range{total / ranks * rank, total / ranks};
  };
  return {part(config.heads, "attention heads"), part(config.hidden, "hidden columns"),
          part(config.intermediate, "feed-forward columns")};
}

}  // namespace tutti::bert
