// Peer memory: each rank's window lies in its own device's memory, and peers store straight into it.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <optional>

#include "support/error.hpp"
#include "transport.hpp"

namespace tutti::transport {
namespace {

struct PeerWindows : Windows {
  backend::Memory own;
  std::vector<backend::Memory> imported;
};

struct Advert {
  backend::IpcHandle handle{};
  std::byte* address = nullptr;  ///< of use within the process only, like `device`
  std::int64_t device = 0;
};

/// Runs `step` on every rank. If it throws on any, all learn the first rank's reason.
std::optional<Refusal> attempt(bootstrap::Session& session, const std::function<void()>& step) {
  std::array<char, 256> problem{};
  try {
    step();
  } catch (const Error& error) {
    fmt::format_to_n(problem.data(), problem.size() - 1, "rank {}: {}", session.rank(), error.what());
  }
  for (const auto& reported : session.all_gather(problem)) {
    if (reported[0] != '\0') return Refusal{reported.data()};
  }
  return std::nullopt;
}

}  // namespace

std::variant<std::unique_ptr<Windows>, Refusal> connect_peer(const Request& request) {
  const auto own_rank = static_cast<std::size_t>(request.session.rank());
  const auto is_local = [&](int rank) { return request.processes[rank] == request.processes[own_rank]; };
  auto windows = std::make_unique<PeerWindows>();
  windows->own = backend::allocate_window(request.window_bytes, request.stream);

  Advert own{.address = windows->own.get(), .device = backend::current_device()};
  auto refusal = attempt(request.session, [&] {
    if (!std::ranges::all_of(request.fellows, is_local)) own.handle = backend::export_memory(own.address);
  });
  if (refusal) return *refusal;

  const std::vector<Advert> adverts = request.session.all_gather(own);
  refusal = attempt(request.session, [&] {
    windows->addresses.resize(adverts.size());
    for (const int rank : request.fellows) {
      if (is_local(rank)) {
        backend::enable_peer_access(static_cast<int>(adverts[rank].device));
        windows->addresses[rank] = adverts[rank].address;
      } else {
        windows->addresses[rank] =
            windows->imported.emplace_back(backend::import_memory(adverts[rank].handle)).get();
      }
    }
  });
  if (refusal) return *refusal;
  return windows;
}

}  // namespace tutti::transport
