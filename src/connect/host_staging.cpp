#include "connect/host_staging.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace tutti {
namespace {

transport::Request request_for(const LinkSetup& setup, std::vector<int> ranks) {
  transport::Request request{setup.session, std::move(ranks), {}};
  for (const Member& member : setup.members) request.processes.push_back(member.process);
  return request;
}

void try_peer_memory(const WindowSetup& setup, PeerAccess& access, transport::Windows& windows) {
  const int rank = setup.session.rank();
  const transport::Request request = request_for(setup, access.peer_ranks(rank));
  windows = setup.connect_peer(request, request.ranks.empty()
                                            ? backend::Memory{}
                                            : backend::allocate_window(setup.bytes, setup.stream));
  access.exclude(setup.session, windows.problems);
  access.exclude(setup.session, test_links(setup, access.peer_ranks(rank), windows));
  // The kernels of a CPU have one window.
  if (!access.allows_all() && setup.members[rank].device.processor == backend::Processor::kCpu)
    access.exclude_all();
  if (access.peer_ranks(rank).empty()) windows = {};
}

void use_shared_memory(WindowSetup setup, const PeerAccess& access, transport::Windows& windows) {
  setup.timeouts_count = false;
  const transport::Request request = request_for(setup, access.shared_ranks(setup.session.rank()));
  windows = transport::connect_shm(request, setup.bytes, setup.node);
  PeerAccess working(setup.placement);
  working.exclude(setup.session, test_links(setup, request.ranks, windows));
  if (!working.allows_all()) fail(ncclSystemError, "shared memory failed on {}", working.reason());
}

}  // namespace

void connect_windows(const WindowSetup& setup, PeerAccess& access, HostWindows& windows) {
  const int rank = setup.session.rank();
  if (!access.allows_none()) try_peer_memory(setup, access, windows.peer);
  if (!access.allows_all()) use_shared_memory(setup, access, windows.shared);
  windows.addresses.resize(setup.members.size());
  const std::vector<int> staged = access.shared_ranks(rank);
  const std::vector<int> direct = access.peer_ranks(rank);
  for (const int other : staged) windows.addresses[other] = windows.shared.addresses[other];
  for (const int other : direct) windows.addresses[other] = windows.peer.addresses[other];
  if (staged.empty() || direct.empty()) return;

  windows.inbox_offsets.resize(setup.members.size());
  for (const int other : staged) {
    if (other != rank)
      windows.inbox_offsets[other] = windows.shared.addresses[rank] - windows.peer.addresses[rank];
  }
}

void test_zero_copy(const WindowSetup& setup, const HostWindows& windows, const transport::Problems& known,
                    ZeroCopyTest& test) {
  if (std::ranges::all_of(setup.members,
                          [&](const Member& one) { return one.shares_device_with(setup.members[0]); }))
    return;
  PeerAccess coherent(setup.placement);
  const transport::Request request = request_for(setup, coherent.peer_ranks(setup.session.rank()));
  coherent.exclude(setup.session, known);
  if (coherent.allows_all()) {
    test.buffers = setup.connect_peer(
        request, backend::allocate_ordinary(request.ranks.size() * sizeof(LinkTest::Buffer)));
    coherent.exclude(setup.session, test.buffers.problems);
  }
  if (coherent.allows_all())
    coherent.exclude(setup.session, test_links(setup, request.ranks, windows.peer, &test.buffers));
  test.problem = coherent.reason();
}

}  // namespace tutti
