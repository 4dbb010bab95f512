// Owns pending transfers: those that wait to be posted, and those that are posted but not complete.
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

struct PendingTransfer {
  Transfer transfer;     ///< first, so that a Transfer* converts to a PendingTransfer*
  ProxyRequest request;  ///< `peer` is the remote rank
  Clock::time_point deadline = Clock::time_point::max();  ///< for posting; fails afterwards
};

class PostQueue {
 public:
  struct Handlers {
    std::function<void(ProxyRequest)> arrived;
    std::function<void(const PendingTransfer&, int error)> completed;
  };

  PostQueue(Endpoints& endpoints, Handlers handlers)
      : endpoints_(endpoints), handlers_(std::move(handlers)) {}

  void add(const PendingTransfer& pending);
  /// Posts waiting transfers, polls, and calls the handlers, which may call add(). True
  /// if there was progress.
  bool step();

 private:
  bool post_waiting();
  void complete(PendingTransfer* pending, int error);

  Endpoints& endpoints_;
  Handlers handlers_;
  std::deque<PendingTransfer> pool_;
  std::vector<PendingTransfer*> free_;
  std::vector<PendingTransfer*> waiting_;
  std::vector<PendingTransfer*> posting_;
};

}  // namespace tutti::ofi
