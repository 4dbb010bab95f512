// The peer transport: each rank's staging is in its own device's memory, and peers store directly into it.

#include <algorithm>

#include "support/error.hpp"
#include "transport.hpp"

namespace tutti::transport {
namespace {

struct ConnectInfo {
  backend::IpcHandle handle{};
  std::byte* address = nullptr;  ///< valid only within the process, as is `device`
  std::int32_t device = 0;
  std::int32_t exported = 0;
};

}  // namespace

Mappings connect_peer(const Request& request, backend::Memory own) {
  const auto in_this_process = [&](int rank) {
    return request.processes[rank] == request.processes[request.session.rank()];
  };
  Mappings mappings{.addresses = std::vector<std::byte*>(request.processes.size())};
  ConnectInfo connect_info{.address = mappings.memory.emplace_back(std::move(own)).get(),
                           .device = backend::current_device()};
  try {
    if (!std::ranges::all_of(request.ranks, in_this_process))
      connect_info.handle = backend::export_memory(connect_info.address);
    connect_info.exported = 1;
  } catch (const Error& error) {
    for (const int rank : request.ranks) {
      if (!in_this_process(rank)) mappings.problems[rank] = error.what();
    }
  }

  const std::vector<ConnectInfo> connect_infos = request.session.all_gather(connect_info);
  for (const int rank : request.ranks) {
    try {
      if (in_this_process(rank)) {
        backend::enable_peer_access(connect_infos[rank].device);
        mappings.addresses[rank] = connect_infos[rank].address;
      } else if (connect_infos[rank].exported != 0) {  // otherwise `rank` reports the problem
        mappings.addresses[rank] =
            mappings.memory.emplace_back(backend::import_memory(connect_infos[rank].handle)).get();
      }
    } catch (const Error& error) {
      mappings.problems[rank] = error.what();
    }
  }
  return mappings;
}

}  // namespace tutti::transport
