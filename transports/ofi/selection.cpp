#include "ofi/selection.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>

#include "ofi/link_test.hpp"
#include "ofi/nic.hpp"
#include "support/log.hpp"

namespace tutti::ofi {
namespace {

using std::chrono::seconds;

template <std::size_t kSize>
std::array<char, kSize> to_chars(std::string_view text) {
  std::array<char, kSize> chars{};
  text.copy(chars.data(), kSize - 1);
  return chars;
}

/// Collective. The first of the ranks' problems that is not empty.
std::string first_problem(bootstrap::Session& session, const std::string& own) {
  if (std::ranges::count(session.all_gather(static_cast<char>(own.empty())), 0) == 0) return {};
  for (const auto& problem : session.all_gather(to_chars<512>(own))) {
    if (problem[0] != '\0') return problem.data();
  }
  return {};
}

// ---- The providers that all ranks have ----

/// What a rank tells the others of its providers.
struct ProviderList {
  using Name = std::array<char, 24>;
  std::array<Name, 8> names{};  ///< best first
  bool allows_rdma = false;
  bool has_rdma = false;
  std::uint32_t socket_threads = 1;
};

ProviderList list_providers(const SelectionRequest& request, std::span<const Provider> providers) {
  ProviderList list{.allows_rdma = request.providers.settings.rdma,
                    .has_rdma = providers.front().is_rdma(),
                    .socket_threads = request.socket_threads};
  for (std::size_t i = 0; i < std::min(providers.size(), list.names.size()); ++i)
    list.names.at(i) = to_chars<sizeof(ProviderList::Name)>(providers[i].name());
  return list;
}

/// In the order of rank 0. Throws if there are none.
std::vector<Provider> common_providers(std::span<const ProviderList> lists, std::span<const Provider> own) {
  std::vector<Provider> common;
  std::vector<std::string> reasons;
  for (const ProviderList::Name& name : lists[0].names) {
    if (name[0] == '\0') break;
    const auto lacking = std::ranges::find_if(
        lists, [&](const ProviderList& list) { return std::ranges::count(list.names, name) == 0; });
    if (lacking == lists.end()) {
      common.push_back(*std::ranges::find(own, name.data(), &Provider::name));
    } else {
      reasons.push_back(fmt::format("rank {} lacks {}", lacking - lists.begin(), name.data()));
    }
  }
  if (!common.empty()) return common;
  fail(ncclSystemError, "the ranks have no libfabric provider in common: {}; give all the same FI_PROVIDER",
       fmt::join(reasons, ", "));
}

/// Why ranks that may all use RDMA, and of which some can, do not; empty otherwise.
std::string rdma_problem(std::span<const ProviderList> lists) {
  if (!std::ranges::all_of(lists, &ProviderList::allows_rdma) ||
      std::ranges::none_of(lists, &ProviderList::has_rdma))
    return {};
  const auto lacking = std::ranges::find(lists, false, &ProviderList::has_rdma);
  if (lacking == lists.end()) return "the ranks have different kinds of RDMA NIC";
  return fmt::format("rank {} has no usable RDMA NIC", lacking - lists.begin());
}

// ---- The link test ----

/// What a rank knows of its end before the test.
struct Port {
  EndpointInfo endpoints;
  double link_rate = 0;  ///< in bytes per microsecond; 0 if unknown
  bool is_measured = false;
};

/// The provider's typical latency, and the slowest rank's share of its NIC.
FabricSpeed nominal_speed(const Selection& selection, const Placement& placement,
                          std::span<const Port> ports) {
  constexpr double kUsable = 0.88;
  constexpr double kSocketThreadRate = 3'000;
  const Provider& provider = selection.provider;
  FabricSpeed speed;
  if (!provider.is_rdma() || provider.is_efa()) speed.latency = 25;

  std::map<std::pair<int, std::string>, int> users;
  const auto nic_of = [&](int rank) {
    return std::pair{placement.host_of(rank), std::string(ports[rank].endpoints.nic.data())};
  };
  for (int rank = 0; rank < placement.ranks(); ++rank) ++users[nic_of(rank)];
  std::vector<double> limits;
  if (provider.is_tcp()) limits.push_back(kSocketThreadRate * selection.socket_threads);
  for (int rank = 0; rank < placement.ranks(); ++rank) {
    if (ports[rank].link_rate > 0) limits.push_back(kUsable * ports[rank].link_rate / users[nic_of(rank)]);
  }
  if (!limits.empty()) speed.rate = std::ranges::min(limits);
  return speed;
}

/// Collective. The median of what the ranks measure, now or at an earlier init.
FabricSpeed measured_speed(bootstrap::Session& session, const Selection& selection, LinkTest& test,
                           bool measures) {
  ProxyThread& thread = *selection.tested_thread;
  std::optional<FabricSpeed> own = measures ? test.measure() : std::nullopt;
  {
    const auto lock = thread.lock();
    if (own) thread.measured_speed = own;
    own = thread.measured_speed;
  }
  std::vector<FabricSpeed> all = session.all_gather(own.value_or(selection.nominal_speed));
  const auto median = [&](double FabricSpeed::* figure) {
    const auto middle = all.begin() + std::ssize(all) / 2;
    std::ranges::nth_element(all, middle, {}, figure);
    return (*middle).*figure;
  };
  FabricSpeed speed{median(&FabricSpeed::latency), median(&FabricSpeed::rate)};
  // The test has used one thread. More help until the link is full.
  const double all_threads = speed.rate * std::max(selection.socket_threads, 1U);
  speed.rate = std::clamp(selection.nominal_speed.rate, speed.rate, all_threads);
  return speed;
}

/// Collective. Each rank writes to the rank at its position on the next host, which tests every NIC in use.
/// Returns the first problem, or else completes `selection`.
std::string test_links(const SelectionRequest& request, Selection& selection) {
  bootstrap::Session& session = request.session;
  const Placement& placement = request.placement;
  const int rank = session.rank();
  Port own{.link_rate = link_rate_of(*selection.provider.info)};
  std::string problem;
  try {
    selection.tested_thread =
        ProxyThread::get_or_create({selection.provider, session.ranks(), request.index_on_device, 0,
                                    request.cpus, request.kernels_progress})
            .thread;
    const auto lock = selection.tested_thread->lock();
    own.endpoints = selection.tested_thread->endpoints().info();
    own.is_measured = selection.tested_thread->measured_speed.has_value();
  } catch (const Error& error) {
    problem = fmt::format("rank {} {}", rank, error.what());
  }
  const std::vector<Port> ports = session.all_gather(own);
  if (problem = first_problem(session, problem); !problem.empty()) return problem;

  ProxyThread& thread = *selection.tested_thread;
  {
    const auto lock = thread.lock();
    for (const Port& port : ports) thread.endpoints().accept_writes_from(port.endpoints);
  }
  session.barrier();
  const std::span<const int> next_host =
      placement.ranks_on((placement.host_of(rank) + 1) % placement.hosts());
  const int peer = next_host[placement.local_rank(rank) % next_host.size()];
  LinkTest test(thread, rank, peer, ports[peer].endpoints);
  // first_problem() waits for a rank that is stopped or slow, so the second try finds all ranks running.
  problem = first_problem(session, test.connect(seconds(3)));
  if (!problem.empty()) problem = first_problem(session, test.connect(seconds(7)));
  if (!problem.empty()) return problem;

  selection.nominal_speed = nominal_speed(selection, placement, ports);
  selection.measured_speed =
      measured_speed(session, selection, test, !std::ranges::all_of(ports, &Port::is_measured));
  return {};
}

/// Lets a burst of inits wait for a dead NIC, and warn of it, only once.
class RecentFailures {
 public:
  static void add(const Provider& provider) {
    const std::scoped_lock lock(instance().mutex_);
    instance().until_[provider.identity()] = Clock::now() + seconds(60);
  }
  static bool has(const Provider& provider) {
    const std::scoped_lock lock(instance().mutex_);
    return Clock::now() < instance().until_[provider.identity()];
  }

 private:
  static RecentFailures& instance() {
    static auto& failures = *new RecentFailures;  // an init may still run at exit
    return failures;
  }

  std::mutex mutex_;
  std::map<std::string, Clock::time_point> until_;
};

}  // namespace

Selection select_fabric(const SelectionRequest& request) {
  bootstrap::Session& session = request.session;
  auto [own, own_problem] = find_providers(request.providers);
  const bool has_failed = own.front().is_rdma() && std::ranges::any_of(own, &Provider::is_tcp) &&
                          RecentFailures::has(own.front());
  if (has_failed) std::erase_if(own, std::mem_fn(&Provider::is_rdma));
  ProviderList list = list_providers(request, own);
  list.allows_rdma = list.allows_rdma && !has_failed;
  const std::vector<ProviderList> lists = session.all_gather(list);
  const std::vector<Provider> common = common_providers(lists, own);
  const std::uint32_t socket_threads =
      std::ranges::min(lists, {}, &ProviderList::socket_threads).socket_threads;

  const auto attempt = [&](const Provider& provider, Selection& selection) {
    selection = {provider, provider.is_tcp() ? socket_threads : 0};
    return test_links(request, selection);
  };
  Selection selection;
  std::string problem = attempt(common.front(), selection);
  if (!problem.empty()) {
    const auto tcp = std::ranges::find_if(common, &Provider::is_tcp);
    if (tcp == common.end() || tcp == common.begin()) throw Error(ncclSystemError, problem);
    RecentFailures::add(common.front());
    if (const std::string second = attempt(*tcp, selection); !second.empty())
      fail(ncclSystemError, "{}. Then {}", problem, second);
  } else if (selection.provider.is_tcp()) {
    problem = first_problem(
        session, own_problem.empty() ? "" : fmt::format("rank {} {}", session.rank(), own_problem));
    if (problem.empty()) problem = rdma_problem(lists);
  } else if (selection.provider.name() == "verbs;ofi_rxd" && std::getenv("FI_PROVIDER") == nullptr) {
    problem = "verbs;ofi_rxm needs an IP address on each rank's port, and rxd emulates RDMA with datagrams";
  }
  if (!problem.empty() && session.rank() == 0)
    warn_once(fmt::format("falling back to {}: {}", selection.provider.text(), problem));
  return selection;
}

}  // namespace tutti::ofi
