#include "comm/split.hpp"

#include <algorithm>
#include <vector>

namespace tutti::lineage {
namespace {

/// `ranks` are the parent's, in the child's order.
void gather(Company& parent, const std::vector<int>& ranks, Application& child) {
  child.invitation = parent.convene(ranks);
  child.check = parent.check_for(ranks);
  child.rank = static_cast<int>(std::ranges::find(ranks, parent.rank()) - ranks.begin());
  child.ranks = static_cast<int>(ranks.size());
}

}  // namespace

bool split(Company& parent, std::optional<int> colour, int key, Application& child,
           const std::stop_token& stop) {
  struct Wish {
    std::optional<int> colour;
    int key;
  };
  const std::vector<Wish> wishes = parent.meet("ncclCommSplit", stop).all_gather(Wish{colour, key});
  if (!colour) return false;
  std::vector<int> ranks;
  for (int rank = 0; rank < parent.size(); ++rank) {
    if (wishes[rank].colour == colour) ranks.push_back(rank);
  }
  std::ranges::sort(ranks, {}, [&](int rank) { return std::pair{wishes[rank].key, rank}; });
  gather(parent, ranks, child);
  child.share =
      fair_share(parent.members(), parent.member(parent.rank()));  // its siblings may run at the same time
  return true;
}

void shrink(Company& parent, std::span<const int> excluded, Application& child) {
  std::vector<int> ranks;
  for (int rank = 0; rank < parent.size(); ++rank) {
    if (std::ranges::find(excluded, rank) == excluded.end()) ranks.push_back(rank);
  }
  gather(parent, ranks, child);
}

void grow(Company& parent, const std::optional<bootstrap::Invitation>& invitation, Application& child,
          const std::stop_token& stop) {
  child.rank = parent.rank();
  const std::optional<bootstrap::Invitation> issued = parent.take_invitation();
  for (const auto& known : parent.meet("ncclCommGrow", stop).all_gather(invitation ? invitation : issued)) {
    if (!known) continue;
    child.invitation = *known;
    return;
  }
  fail(ncclInvalidUsage,
       "no member of the communicator has a unique id; one must call ncclCommGetUniqueId first");
}

}  // namespace tutti::lineage
