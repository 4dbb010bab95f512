#include "bootstrap/exchange_server.hpp"

#include <algorithm>

namespace tutti::bootstrap {

void ExchangeServer::admit(Client client) {
  const Hello hello = client.hello;
  if (hello.purpose == Hello::Purpose::kMissingRanks) {
    const auto exchange = exchanges_.find(hello.exchange_id);
    client.connection.send(
        bytes_of(exchange != exchanges_.end() ? exchange->second.missing_ranks() : MissingRanks{}));
  }
  if (hello.purpose != Hello::Purpose::kExchange) return;
  Client& joined = clients_.emplace_back(std::move(client));
  try {
    if (joined.rejection) throw Error(*joined.rejection);
    if (const auto failed = failed_.find(hello.exchange_id); failed != failed_.end())
      throw Error(failed->second);
    exchanges_[hello.exchange_id].add_rank(hello, joined.connection);
  } catch (const Error& error) {
    fail_exchange(hello.exchange_id, error);
  }
}

void ExchangeServer::add_to(PollSet& poll_set) const {
  for (const Client& client : clients_) client.connection.add_to(poll_set);
  for (const Client& client : closing_) poll_set.add(client.connection.socket().descriptor(), POLLOUT);
}

void ExchangeServer::receive(const PollSet& poll_set) {
  std::map<std::uint64_t, Error> failures;
  for (Client& client : clients_) {
    if (!poll_set.is_ready(client.connection.socket().descriptor())) continue;
    try {
      client.connection.flush();
      receive_from(client);
    } catch (const Error& error) {
      failures.emplace(client.hello.exchange_id, error);
    }
  }
  for (const auto& [exchange_id, error] : failures) fail_exchange(exchange_id, error);
  closing_.remove_if([](Client& client) { return client.connection.flush(); });
}

void ExchangeServer::receive_from(Client& client) {
  const int rank = client.hello.rank;
  while (const std::optional<Frame> frame = client.connection.receive(kMaxRecordBytes)) {
    if (frame->code != ncclSuccess) {
      const ncclResult_t code = frame->code == ncclInvalidUsage ? ncclInvalidUsage : ncclRemoteError;
      fail(code, "rank {} failed: {}", rank, frame->as_error().what());
    }
    exchanges_.at(client.hello.exchange_id).add_record(rank, frame->body);
  }
  // Also the normal end: the first rank to finish disconnects, and no rank reads this error.
  if (client.connection.closed())
    fail(ncclRemoteError, "rank {} went away while the others were waiting for it", rank);
}

void ExchangeServer::answer() {
  for (auto& [exchange_id, exchange] : exchanges_) exchange.answer_if_complete();
}

void ExchangeServer::fail_exchange(std::uint64_t exchange_id, const Error& error) {
  const auto exchange = exchanges_.extract(exchange_id);
  clients_.remove_if([&](Client& client) {
    if (client.hello.exchange_id != exchange_id) return false;
    client.connection.send(error);
    if (client.connection.has_output()) closing_.push_back(std::move(client));
    return true;
  });
  if (!exchange || !exchange.mapped().is_full()) failed_.emplace(exchange_id, error);
  if (on_end_) on_end_(exchange_id);
}

void ExchangeServer::fail_all(const Error& error) noexcept {
  try {
    while (!clients_.empty()) fail_exchange(clients_.front().hello.exchange_id, error);
  } catch (const std::bad_alloc&) {
    exchanges_.clear();
    clients_.clear();  // the clients see their connections close
  }
}

bool ExchangeServer::is_full(std::uint64_t exchange_id) const {
  const auto exchange = exchanges_.find(exchange_id);
  return exchange != exchanges_.end() && exchange->second.is_full();
}

bool ExchangeServer::has_output() const {
  return !closing_.empty() ||
         std::ranges::any_of(clients_, [](const Client& client) { return client.connection.has_output(); });
}

}  // namespace tutti::bootstrap
