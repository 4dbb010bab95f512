// Owns pending operations: those that wait to be posted, and those that are posted but not complete.
#pragma once

#include <chrono>
#include <cstddef>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "layout/proxy_fifo.hpp"
#include "ofi/endpoints.hpp"

namespace tutti::ofi {

using Clock = std::chrono::steady_clock;

struct PendingRma;
/// `error` is empty on success. May call PostQueue::add().
using CompletionHandler = std::function<void(const PendingRma&, const std::string& error)>;

/// An RMA operation from the time that it is queued until it completes.
struct PendingRma {
  RmaOp op;              ///< first, so that an RmaOp* converts to a PendingRma*
  ProxyRequest request;  ///< `peer` is the remote rank
  const CompletionHandler* handler = nullptr;
};

class PostQueue {
 public:
  /// `arrived` gets the completion data of each incoming write, and may call add().
  PostQueue(Endpoints& endpoints, std::function<void(std::uint32_t)> arrived)
      : endpoints_(endpoints), arrived_(std::move(arrived)) {}

  void add(const PendingRma& pending);
  /// Drops the handler's operations that are not posted yet. It is not called for the others.
  void cancel(const CompletionHandler& handler);
  /// Whether the provider may still read the source of an operation after its cancel().
  [[nodiscard]] bool has_cancelled() const { return cancelled_ != 0; }
  /// Posts waiting operations, polls, and calls the handlers. True if there was progress.
  bool progress();
  /// The first of those steps alone.
  bool post_waiting();
  /// Whether any operation has failed so far.
  [[nodiscard]] bool has_failed() const { return has_failed_; }

 private:
  void complete(PendingRma* pending, const std::string& error);

  Endpoints& endpoints_;
  std::function<void(std::uint32_t)> arrived_;
  std::deque<PendingRma> pool_;
  std::vector<PendingRma*> free_;
  std::vector<PendingRma*> waiting_;
  std::vector<PendingRma*> posting_;
  std::size_t cancelled_ = 0;
  bool has_failed_ = false;
};

}  // namespace tutti::ofi
