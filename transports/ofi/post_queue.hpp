// Owns pending operations: those that wait to be posted, and those that are posted but not complete.
#pragma once

#include <chrono>
#include <cstddef>
#include <deque>
#include <functional>
#include <vector>

#include "layout/proxy_fifo.hpp"
#include "ofi/endpoints.hpp"

namespace tutti::ofi {

using Clock = std::chrono::steady_clock;

struct PendingRma {
  RmaOp op;              ///< first, so that an RmaOp* converts to a PendingRma*
  ProxyRequest request;  ///< `peer` is the remote rank
  Clock::time_point deadline = Clock::time_point::max();  ///< for posting; fails afterwards
};

class PostQueue {
 public:
  struct Handlers {
    std::function<void(ProxyRequest)> arrived;
    std::function<void(const PendingRma&, int error)> completed;
  };

  PostQueue(Endpoints& endpoints, Handlers handlers)
      : endpoints_(endpoints), handlers_(std::move(handlers)) {}

  void add(const PendingRma& pending);
  /// Posts waiting operations, polls, and calls the handlers, which may call add(). True
  /// if there was progress.
  bool progress();

 private:
  bool post_waiting();
  void complete(PendingRma* pending, int error);

  Endpoints& endpoints_;
  Handlers handlers_;
  std::deque<PendingRma> pool_;
  std::vector<PendingRma*> free_;
  std::vector<PendingRma*> waiting_;
  std::vector<PendingRma*> posting_;
};

}  // namespace tutti::ofi
