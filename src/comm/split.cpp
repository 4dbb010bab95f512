#include "comm/split.hpp"

#include <algorithm>
#include <vector>

namespace tutti::child_comm {
namespace {

/// `ranks` are the parent's, in the child's order.
void set_child_ranks(PeerTable& parent, const std::vector<int>& ranks, InitArgs& child) {
  child.handle = parent.next_exchange(ranks);
  child.check = parent.make_loss_check(ranks);
  child.rank = static_cast<int>(std::ranges::find(ranks, parent.rank()) - ranks.begin());
  child.ranks = static_cast<int>(ranks.size());
}

}  // namespace

bool split(PeerTable& parent, std::optional<int> colour, int key, InitArgs& child,
           const std::stop_token& stop) {
  struct SplitArgs {
    std::optional<int> colour;
    int key;
  };
  const std::vector<SplitArgs> args =
      parent.join_exchange("ncclCommSplit", stop).all_gather(SplitArgs{colour, key});
  if (!colour) return false;
  std::vector<int> ranks;
  for (int rank = 0; rank < parent.size(); ++rank) {
    if (args[rank].colour == colour) ranks.push_back(rank);
  }
  std::ranges::sort(ranks, {}, [&](int rank) { return std::pair{args[rank].key, rank}; });
  set_child_ranks(parent, ranks, child);
  // The other children of the split may run on the same device at the same time.
  child.compute_unit_quota = compute_unit_quota(parent.infos(), parent.info(parent.rank()));
  return true;
}

void shrink(PeerTable& parent, std::span<const int> excluded, InitArgs& child) {
  std::vector<int> ranks;
  for (int rank = 0; rank < parent.size(); ++rank) {
    if (std::ranges::find(excluded, rank) == excluded.end()) ranks.push_back(rank);
  }
  set_child_ranks(parent, ranks, child);
}

void grow(PeerTable& parent, const std::optional<bootstrap::BootstrapHandle>& handle, InitArgs& child,
          const std::stop_token& stop) {
  child.rank = parent.rank();
  const std::optional<bootstrap::BootstrapHandle> issued = parent.take_grow_handle();
  for (const auto& known : parent.join_exchange("ncclCommGrow", stop).all_gather(handle ? handle : issued)) {
    if (!known) continue;
    child.handle = *known;
    return;
  }
  fail(ncclInvalidUsage,
       "no member of the communicator has a unique id; one must call ncclCommGetUniqueId first");
}

}  // namespace tutti::child_comm
