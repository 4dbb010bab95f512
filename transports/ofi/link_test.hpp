// Tests and times the link from one rank to a rank on another host, with writes between scratch regions.
#pragma once

#include <optional>
#include <string>

#include "ofi/proxy_thread.hpp"

namespace tutti::ofi {

class LinkTest {
 public:
  LinkTest(ProxyThread& thread, int rank, int peer, const EndpointInfo& peer_info);
  LinkTest(const LinkTest&) = delete;
  LinkTest& operator=(const LinkTest&) = delete;
  ~LinkTest();

  /// Why no write has reached the peer within `timeout`; empty if one has.
  std::string connect(Clock::duration timeout);
  /// The best of several trials, over one connection. Null if they fail or take too long.
  std::optional<FabricSpeed> measure();

 private:
  /// Makes `count` writes at once. Returns the microseconds until all had completed.
  std::optional<double> write(int count, std::size_t bytes, Clock::time_point deadline);

  ProxyThread& thread_;
  int rank_;
  int peer_;
  EndpointInfo peer_info_;
  CompletionHandler handler_;
  int in_flight_ = 0;
  std::string error_;
};

}  // namespace tutti::ofi
