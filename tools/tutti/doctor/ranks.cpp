#include "doctor/ranks.hpp"

#include <cstdlib>
#include <future>
#include <string>
#include <unordered_map>

namespace tutti::doctor {

Rank::Rank(int number, int ranks, int device) : number_(number), ranks_(ranks), device_(device) {
  // A stream gets its hardware queue at first use, and two first uses at once may get the same queue.
  harness::fill(harness::allocate(1).get(), {}, 1, stream_.get());
}

void Rank::join(const ncclUniqueId& id, int max_blocks) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.maxCTAs = max_blocks;
  ncclComm_t comm = nullptr;
  check(ncclCommInitRankConfig(&comm, ranks_, id, number_, &config));
  comm_.reset(comm);
}

nlohmann::json Rank::dump_entry(const char* name) const {
  std::unordered_map<std::string, std::string> dump;
  check(ncclCommDump(comm(), dump));
  return nlohmann::json::parse(dump.at(name));
}

void Rank::synchronize() const {
  harness::synchronize(stream());
  ncclResult_t state = ncclSuccess;
  check(ncclCommGetAsyncError(comm(), &state));
  check(state);
}

RankGroup::RankGroup(const std::vector<int>& devices) {
  for (const int device : devices) {
    harness::use_device(device);
    ranks_.emplace_back(static_cast<int>(ranks_.size()), static_cast<int>(devices.size()), device);
  }
}

void RankGroup::join(const Setup& setup) {
  if (setup_ == setup) return;
  leave();
  setenv("TUTTI_ALGO", std::string(setup.variant).c_str(), 1);
  ncclUniqueId id{};
  check(ncclGetUniqueId(&id));
  each([&](Rank& rank) { rank.join(id, setup.max_blocks); });
  setup_ = setup;
}

void RankGroup::leave() {
  setup_.reset();
  for (Rank& rank : ranks_) rank.leave();
}

void RankGroup::each(const std::function<void(Rank&)>& body) {
  std::vector<std::future<void>> running;
  for (Rank& rank : ranks_) {
    running.push_back(std::async(std::launch::async, [&body, &rank] {
      harness::use_device(rank.device());
      body(rank);
    }));
  }
  for (auto& future : running) future.get();
}

}  // namespace tutti::doctor
