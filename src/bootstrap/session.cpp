#include "bootstrap/session.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <thread>

#include "bootstrap/listener.hpp"
#include "bootstrap/rendezvous.hpp"
#include "support/math.hpp"
#include "support/process.hpp"

namespace tutti::bootstrap {
namespace {

constexpr std::chrono::milliseconds kSessionPollInterval{20};
constexpr std::chrono::milliseconds kMissingRanksTimeout{200};
constexpr int kFanOut = 8;  ///< ranks to which the server, or a rank, forwards records

/// -1 stands for the server.
int parent_of(int rank) { return rank / kFanOut - 1; }

RankRange children_of(int rank, int ranks) {
  const int first = std::min((rank + 1) * kFanOut, ranks);
  return {static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(std::min(kFanOut, ranks - first))};
}

[[noreturn]] void fail_no_server() {
  fail(ncclRemoteError,
       "nobody answers where the ranks were to meet: the unique id has been used already, another rank has "
       "failed, or the rank that was to receive them has ended or runs an older Tutti");
}

/// Asks a server which ranks its exchange lacks. The result has an answer to receive, is closed, or has been
/// silent for `time`. Empty if the connection is refused.
std::optional<Connection> ask_for_missing_ranks(const BootstrapHandle& handle, const Address& address,
                                                std::chrono::milliseconds time) {
  std::optional<Socket> socket = Socket::connect(address, time);
  if (!socket) return std::nullopt;
  Connection connection(std::move(*socket));
  connection.send(bytes_of(Hello{.secret = handle.secret,
                                 .exchange_id = handle.exchange_id,
                                 .ranks = 1,
                                 .purpose = Hello::Purpose::kMissingRanks}));
  static_cast<void>(connection.socket().readable_within(time));
  return connection;
}

}  // namespace

bool answers(const BootstrapHandle& listener, std::chrono::milliseconds time) noexcept {
  try {
    std::optional<Connection> connection = ask_for_missing_ranks(listener, listener.address, time);
    return connection && connection->receive(kMaxRecordBytes);
  } catch (const std::exception&) {
    return false;
  }
}

bool has_closed(const BootstrapHandle& listener, std::chrono::milliseconds time) {
  std::optional<Connection> connection = ask_for_missing_ranks(listener, listener.address, time);
  return !connection || (!connection->receive(kMaxRecordBytes) && connection->closed());
}

BootstrapHandle handle_from_id(const ncclUniqueId& id) {
  BootstrapHandle handle;
  std::memcpy(static_cast<void*>(&handle), &id, sizeof handle);
  if (handle.magic != BootstrapHandle::kMagic) {
    fail(ncclInvalidArgument,
         "the unique id did not come from Tutti's ncclGetUniqueId; pass all {} bytes of one", sizeof id);
  }
  if (handle.version != kProtocolVersion) {
    fail(ncclInvalidUsage,
         "the unique id is of protocol {}, this library of {}; use one Tutti version on all ranks",
         handle.version, kProtocolVersion);
  }
  if (!handle.is_fixed() && handle.machine != machine_identity() && handle.address.is_loopback()) {
    fail(ncclInvalidUsage,
         "the unique id was made on another machine than {}, and that one listens on loopback only; set "
         "NCCL_SOCKET_IFNAME there to an interface that leads here",
         host_name());
  }
  return handle;
}

ncclUniqueId id_from_handle(const BootstrapHandle& handle) {
  ncclUniqueId id{};
  std::memcpy(&id, &handle, sizeof handle);
  return id;
}

Session::Session(const BootstrapHandle& handle, Hello::Purpose purpose, int rank, int ranks,
                 WaitLimits limits)
    : handle_(handle),
      purpose_(purpose),
      rank_(rank),
      ranks_(ranks),
      limits_(std::move(limits)),
      connection_(connect_to_server()) {
  connection_.socket().set_host_timeout(limits_.host_timeout);
  send(Hello{handle.secret, handle.exchange_id, process_identity(), rank, ranks, kProtocolVersion, purpose});
}

Socket Session::connect_to_server() {
  if (handle_.is_fixed() && rank_ == 0) open_fixed_rendezvous(handle_, limits_.host_timeout);
  const Clock::time_point start = Clock::now();
  const std::vector<Address> addresses = handle_.addresses_to_try();
  const auto time = std::chrono::ceil<std::chrono::milliseconds>(
      std::min<std::chrono::duration<double>>(limits_.timeout.value_or(Socket::kConnectTime),
                                              Socket::kConnectTime) /
      addresses.size());
  while (true) {
    std::vector<std::string> errors;
    for (address_index_ = 0; std::cmp_less(address_index_, addresses.size()); ++address_index_) {
      try {
        if (std::optional<Socket> socket = Socket::connect(addresses[address_index_], time))
          return std::move(*socket);
      } catch (const Error& error) {
        if (error.code() != ncclRemoteError) throw;
        errors.emplace_back(error.what());
      }
    }
    if (!errors.empty()) fail(ncclRemoteError, "{}; see NCCL_SOCKET_IFNAME", fmt::join(errors, "; "));
    if (!handle_.is_fixed()) fail_no_server();
    check_limits(start);
    std::this_thread::sleep_for(kSessionPollInterval);  // rank 0 has yet to start
  }
}

Address Session::agree_on_address(const SocketSettings& network) {
  const std::uint64_t loopback = hash_combine(machine_identity(), namespace_identity("net"));
  std::uint64_t loopback_of_rank_0 = 0;
  exchange(bytes_of(loopback), {0, 1}, std::as_writable_bytes(std::span(&loopback_of_rank_0, 1)));
  struct Route {
    bool needs_network;
    std::uint8_t address_index;
  };
  const std::vector<Route> routes =
      all_gather(Route{loopback != loopback_of_rank_0 || !network.interfaces.empty(), address_index_});
  if (std::ranges::none_of(routes, &Route::needs_network))
    return address_towards(network, Address::loopback());
  // Each rank has taken the first of the server's addresses that it can reach. Ranks beside the server reach
  // all, so the highest index is the one that remote ranks need.
  const Route farthest = std::ranges::max(routes, {}, &Route::address_index);
  return address_towards(network, handle_.addresses().at(farthest.address_index));
}

void Session::gather(std::span<const std::byte> own, std::span<std::byte> all) {
  if (listener_ != nullptr && ranks_ > kFanOut) build_tree();
  if (parent_) {
    // Wait on the parent alone: an error from the server could now just mean that a rank has finished.
    exchange(own, {}, {});
    receive(*parent_, all);  // NOLINT(bugprone-unchecked-optional-access): exchange() keeps it
  } else {
    exchange(own, {0, static_cast<std::uint32_t>(ranks_)}, all);
  }
  for (Connection& child : children_) child.send(all);
}

void Session::exchange(std::span<const std::byte> own, RankRange wanted, std::span<std::byte> into) {
  std::vector<std::byte> body(sizeof wanted + own.size());
  std::ranges::copy(own, std::ranges::copy(bytes_of(wanted), body.begin()).out);
  connection_.send(body);
  receive(connection_, into);
}

void Session::build_tree() {
  Listener& listener = *std::exchange(listener_, nullptr);
  const RankRange child_ranks = children_of(rank_, ranks_);
  std::vector<BootstrapHandle> children(child_ranks.count);
  exchange(bytes_of(listener.handle()), child_ranks, std::as_writable_bytes(std::span(children)));
  for (const BootstrapHandle& child : children) {
    std::optional<Socket> socket = Socket::connect(child.address);
    if (!socket) fail(ncclRemoteError, "rank {} went away", child_ranks.first + children_.size());
    socket->set_host_timeout(limits_.host_timeout);
    children_.emplace_back(std::move(*socket))
        .send(bytes_of(Hello{child.secret, handle_.exchange_id, process_identity(), rank_, ranks_,
                             kProtocolVersion, Hello::Purpose::kTree}));
  }
  for (const Clock::time_point start = Clock::now(); rank_ >= kFanOut && !parent_;) {
    // The server has nothing to send here except an error, which try_receive() throws.
    if (try_receive(connection_, {})) fail_protocol_mismatch();
    check_limits(start);
    parent_ = listener.take_tree_connection(handle_.exchange_id, kSessionPollInterval);
  }
}

void Session::receive(Connection& source, std::span<std::byte> into) {
  for (const Clock::time_point start = Clock::now(); !try_receive(source, into);) {
    if (!source.socket().readable_within(kSessionPollInterval)) check_limits(start);
  }
}

bool Session::try_receive(Connection& source, std::span<std::byte> into) {
  if (const std::optional<Frame> frame = source.receive(std::max(into.size(), kMaxRecordBytes))) {
    if (frame->code != ncclSuccess) throw frame->as_error();
    if (frame->body.size() != into.size()) fail_protocol_mismatch();
    std::ranges::copy(frame->body, into.begin());
    return true;
  }
  if (!source.closed()) return false;
  if (&source != &connection_)
    fail(ncclRemoteError, "rank {} went away while the others were waiting for it", parent_of(rank_));
  if (!source.host_unreachable()) fail_no_server();
  fail(ncclRemoteError, "the host where the ranks meet has not answered for {} s (TUTTI_HOST_TIMEOUT)",
       limits_.host_timeout.count());
}

void Session::check_limits(Clock::time_point start) {
  if (limits_.stop.stop_requested()) fail(ncclInvalidUsage, "aborted by ncclCommAbort");
  if (limits_.check) limits_.check();
  if (limits_.warning_time && Clock::now() - start > *limits_.warning_time) {
    warn_once(
        fmt::format("{}: has waited {} s for the other ranks, in init or a call like it{}. Still waiting.",
                    limits_.label, limits_.warning_time->count(), describe_missing_ranks()));
    limits_.warning_time.reset();
  }
  if (limits_.timeout && Clock::now() - start > *limits_.timeout) {
    fail(ncclTimeout, "not all {} ranks joined within {} s (TUTTI_TIMEOUT){}", ranks_,
         limits_.timeout->count(), describe_missing_ranks());
  }
}

std::string Session::describe_missing_ranks() const {
  if (purpose_ != Hello::Purpose::kExchange) return "";
  std::optional<Frame> frame;
  MissingRanks missing;
  try {
    const Address address = handle_.addresses_to_try().at(address_index_);
    if (auto connection = ask_for_missing_ranks(handle_, address, kMissingRanksTimeout))
      frame = connection->receive(sizeof missing);
  } catch (const Error&) {
    return "";
  }
  if (frame && frame->code == ncclSuccess && frame->body.size() == sizeof missing)
    std::memcpy(static_cast<void*>(&missing), frame->body.data(), sizeof missing);
  if (missing.count <= 1)
    return missing.count == 1 ? fmt::format("; rank {} is missing", missing.first[0]) : "";
  const auto named =
      std::span(missing.first).first(std::min<std::size_t>(missing.count, missing.first.size()));
  return fmt::format("; {} are missing: ranks {}{}", missing.count, fmt::join(named, ", "),
                     named.size() < missing.count ? " and more" : "");
}

}  // namespace tutti::bootstrap
