// Runs any number of exchanges among the clients that a server has accepted.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>

#include "bootstrap/acceptor.hpp"
#include "bootstrap/exchange.hpp"

namespace tutti::bootstrap {

/// Never blocks, so a rank that has been stopped delays no other exchange.
class ExchangeServer {
 public:
  /// `on_end` is called when an exchange fails, or its first rank disconnects.
  explicit ExchangeServer(std::function<void(std::uint64_t exchange_id)> on_end = {})
      : on_end_(std::move(on_end)) {}

  /// Takes a client whose purpose is kExchange or kMissingRanks, and closes any other.
  void admit(Client client);

  void add_to(PollSet& poll_set) const;
  void receive(const PollSet& poll_set);
  /// Answers the exchanges that have all their records.
  void answer();

  void fail_all(const Error& error) noexcept;
  /// Stops telling ranks that arrive late of the exchange's failure.
  void forget(std::uint64_t exchange_id) { failed_.erase(exchange_id); }

  /// Whether the exchange is running and all its ranks have joined.
  [[nodiscard]] bool is_full(std::uint64_t exchange_id) const;
  [[nodiscard]] bool has_clients() const { return !clients_.empty() || !closing_.empty(); }
  [[nodiscard]] bool has_output() const;

 private:
  void receive_from(Client& client);
  void fail_exchange(std::uint64_t exchange_id, const Error& error);

  std::function<void(std::uint64_t)> on_end_;
  std::list<Client> clients_;
  std::list<Client> closing_;  ///< of exchanges that have ended, until their output has been sent
  std::map<std::uint64_t, Exchange> exchanges_;
  std::map<std::uint64_t, Error> failed_;  ///< by exchange id, for ranks that arrive late
};

}  // namespace tutti::bootstrap
