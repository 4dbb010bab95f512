// Peer memory: each rank's window lies in its own device's memory, and peers store straight into it.

#include <algorithm>

#include "support/error.hpp"
#include "transport.hpp"

namespace tutti::transport {
namespace {

struct Advert {
  backend::IpcHandle handle{};
  std::byte* address = nullptr;  ///< of use within the process only, like `device`
  std::int32_t device = 0;
  std::int32_t exported = 0;
};

}  // namespace

Windows connect_peer(const Request& request, backend::Memory own) {
  const auto is_local = [&](int rank) {
    return request.processes[rank] == request.processes[request.session.rank()];
  };
  Windows windows{.addresses = std::vector<std::byte*>(request.processes.size())};
  Advert advert{.address = windows.memory.emplace_back(std::move(own)).get(),
                .device = backend::current_device()};
  try {
    if (!std::ranges::all_of(request.ranks, is_local)) advert.handle = backend::export_memory(advert.address);
    advert.exported = 1;
  } catch (const Error& error) {
    for (const int rank : request.ranks) {
      if (!is_local(rank)) windows.problems[rank] = error.what();
    }
  }

  const std::vector<Advert> adverts = request.session.all_gather(advert);
  for (const int rank : request.ranks) {
    try {
      if (is_local(rank)) {
        backend::enable_peer_access(adverts[rank].device);
        windows.addresses[rank] = adverts[rank].address;
      } else if (adverts[rank].exported != 0) {  // otherwise that rank has the problem
        windows.addresses[rank] =
            windows.memory.emplace_back(backend::import_memory(adverts[rank].handle)).get();
      }
    } catch (const Error& error) {
      windows.problems[rank] = error.what();
    }
  }
  return windows;
}

}  // namespace tutti::transport
