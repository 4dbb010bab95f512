#include "connect/intra_host_staging.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace tutti {
namespace {

transport::Request request_for(const LinkSetup& setup, std::vector<int> ranks) {
  transport::Request request{setup.session, std::move(ranks), {}};
  for (const PeerInfo& info : setup.infos) request.processes.push_back(info.process);
  return request;
}

void try_peer_memory(const StagingSetup& setup, PeerAccess& access, transport::Mappings& staging) {
  const int rank = setup.session.rank();
  const transport::Request request = request_for(setup, access.peer_ranks(rank));
  staging = setup.connect_peer(request, request.ranks.empty()
                                            ? backend::Memory{}
                                            : backend::allocate_staging(setup.bytes, setup.stream));
  access.exclude(setup.session, staging.problems);
  access.exclude(setup.session, test_links(setup, access.peer_ranks(rank), staging));
  // CPU kernels support only one staging buffer per rank, so they cannot mix the two transports.
  if (!access.allows_all() && setup.infos[rank].device.processor == backend::Processor::kCpu)
    access.exclude_all();
  if (access.peer_ranks(rank).empty()) staging = {};
}

void use_shared_memory(StagingSetup setup, const PeerAccess& access, transport::Mappings& staging) {
  setup.timeout_is_failure = false;
  const transport::Request request = request_for(setup, access.shared_ranks(setup.session.rank()));
  staging = transport::connect_shm(request, setup.bytes, setup.numa_node);
  PeerAccess working(setup.placement);
  working.exclude(setup.session, test_links(setup, request.ranks, staging));
  if (!working.allows_all()) fail(ncclSystemError, "shared memory failed on {}", working.reason());
}

}  // namespace

void connect_staging(const StagingSetup& setup, PeerAccess& access, IntraHostStaging& staging) {
  const int rank = setup.session.rank();
  if (!access.allows_none()) try_peer_memory(setup, access, staging.peer);
  if (!access.allows_all()) use_shared_memory(setup, access, staging.shared);
  staging.addresses.resize(setup.infos.size());
  const std::vector<int> via_shared_memory = access.shared_ranks(rank);
  const std::vector<int> via_peer_memory = access.peer_ranks(rank);
  for (const int other : via_shared_memory) staging.addresses[other] = staging.shared.addresses[other];
  for (const int other : via_peer_memory) staging.addresses[other] = staging.peer.addresses[other];
  if (via_shared_memory.empty() || via_peer_memory.empty()) return;

  staging.inbox_offsets.resize(setup.infos.size());
  for (const int other : via_shared_memory) {
    if (other != rank)
      staging.inbox_offsets[other] = staging.shared.addresses[rank] - staging.peer.addresses[rank];
  }
}

void test_zero_copy(const StagingSetup& setup, const IntraHostStaging& staging,
                    const transport::Problems& known_problems, ZeroCopyTest& test) {
  if (std::ranges::all_of(setup.infos,
                          [&](const PeerInfo& one) { return one.shares_device_with(setup.infos[0]); }))
    return;
  PeerAccess coherent(setup.placement);
  const transport::Request request = request_for(setup, coherent.peer_ranks(setup.session.rank()));
  coherent.exclude(setup.session, known_problems);
  if (coherent.allows_all()) {
    test.buffers = setup.connect_peer(
        request, backend::allocate_ordinary(request.ranks.size() * sizeof(LinkTest::Buffer)));
    coherent.exclude(setup.session, test.buffers.problems);
  }
  if (coherent.allows_all())
    coherent.exclude(setup.session, test_links(setup, request.ranks, staging.peer, &test.buffers));
  test.problem = coherent.reason();
}

}  // namespace tutti
