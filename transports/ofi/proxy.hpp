// The fabric transport: a rank's arena, and the relays that carry its pipes to other hosts.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "backend/runtime.hpp"
#include "bootstrap/session.hpp"
#include "ofi/callbacks.hpp"
#include "plan/machine.hpp"

namespace tutti::ofi {

class Arena;
class Driver;
struct Provider;
struct Wishes;

/// What is near a rank's device.
struct Vicinity {
  std::string nic;              ///< its PCI address
  bool nic_has_access = false;  ///< to the device's memory
  std::optional<int> node;
  std::set<int> cpus;
};

/// Collective. The best of rank 0's providers that all ranks have.
Provider agree_on_provider(bootstrap::Session& session, const Wishes& wishes);

struct Request {
  bootstrap::Session& session;
  const Machine& machine;  ///< must outlast the proxy
  const Provider& provider;
  Vicinity vicinity;
  backend::Stream stream;
};

class Proxy {
 public:
  /// Collective. Expects the device to be current.
  Proxy(const Request& request, const Callbacks& callbacks);
  ~Proxy();

  /// Fills in the entries of Endpoint::ends for ranks on other hosts.
  void lay_pipes(std::span<PipeEnd> ends) const;
  [[nodiscard]] std::vector<Mailbox> mailboxes() const;

  [[nodiscard]] std::size_t arena_bytes() const;

  /// Such as "tcp on eth0".
  [[nodiscard]] const std::string& description() const { return description_; }

  /// Wakes the threads that a launch of so many blocks will need.
  void rouse(std::uint32_t blocks);

  /// Waits until the peers have all that this rank has sent. Nothing may be sent afterwards.
  void deliver();

  /// For kernels on a CPU.
  [[nodiscard]] Courier& courier() const;

 private:
  const Machine& machine_;
  int rank_;
  std::string description_;
  std::unique_ptr<Arena> arena_;
  std::vector<std::unique_ptr<Driver>> drivers_;  ///< a CPU has one
};

}  // namespace tutti::ofi
