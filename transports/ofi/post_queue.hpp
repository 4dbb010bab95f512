// Transfers on their way: those that the fabric has no room for yet, and those that it has not completed.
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
  Transfer transfer;                                      ///< first, so that a completion leads back here
  ProxyRequest request;                                   ///< with the rank at the other end for its peer
  Clock::time_point deadline = Clock::time_point::max();  ///< for the fabric to take it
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
  /// Posts what it can and calls the handlers, which may add more. True if anything happened.
  bool step();

 private:
  bool post_waiting();
  void complete(PendingTransfer* pending, int error);

  Endpoints& endpoints_;
  Handlers handlers_;
  std::deque<PendingTransfer> pool_;
  std::vector<PendingTransfer*> free_;
  std::vector<PendingTransfer*> waiting_;
  std::vector<PendingTransfer*> trying_;
};

}  // namespace tutti::ofi
