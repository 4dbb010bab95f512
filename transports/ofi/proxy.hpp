// The fabric transport: a thread that drives a rank's relay (ofi/relay.hpp).
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <thread>

#include "backend/runtime.hpp"
#include "bootstrap/session.hpp"
#include "plan/machine.hpp"

namespace tutti::ofi {

class Relay;

/// What is near a rank's device.
struct Vicinity {
  std::string nic;              ///< its PCI address
  bool nic_has_access = false;  ///< to the device's memory
  std::optional<int> node;
  std::set<int> cpus;
};

struct Request {
  bootstrap::Session& session;
  const Machine& machine;  ///< must outlast the proxy
  bootstrap::Address address;
  Vicinity vicinity;
  bool rdma;
  backend::Stream stream;
};

class Proxy : public backend::Courier {
 public:
  struct Callbacks {
    std::function<void(const Error&)> fail;      ///< on any thread, once
    std::function<bool()> is_abandoned;          ///< so that nothing more need be delivered
    std::function<void(std::size_t)> connected;  ///< with so many ranks by now
  };

  /// Collective. Expects the device to be current.
  Proxy(const Request& request, Callbacks callbacks);
  /// First sees that what this rank has sent is delivered.
  ~Proxy() override;

  /// Fills in the entries of Endpoint::ends for ranks on other hosts.
  void lay_pipes(std::span<PipeEnd> ends) const;
  [[nodiscard]] Mailbox mailbox() const;

  /// Such as "tcp on eth0".
  [[nodiscard]] const std::string& description() const { return description_; }

  void step() override;
  void finish() override;

 private:
  template <class Action>
  bool attempt(Action action);
  bool step_locked();
  void serve(const std::stop_token& stop, bool assisted);

  const Machine& machine_;
  int rank_;
  Callbacks callbacks_;
  std::string description_;
  std::mutex mutex_;
  std::unique_ptr<Relay> relay_;
  bool failed_ = false;
  std::atomic<bool> kernel_stepped_{false};
  std::jthread thread_;
};

}  // namespace tutti::ofi
