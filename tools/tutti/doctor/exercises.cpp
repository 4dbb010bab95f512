#include "doctor/exercises.hpp"

#include <fmt/core.h>
#include <tutti/batch.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "doctor/exactness.hpp"
#include "doctor/isolation.hpp"
#include "doctor/speed.hpp"
#include "doctor/trials.hpp"
#include "support/error.hpp"

namespace tutti::doctor {
namespace {

constexpr const char* kLinkAdvice =
    "Mend any warning above about the IOMMU or the BAR. Until then, NCCL_P2P_DISABLE=1 avoids peer memory.";

void prepare_environment(const Route& route, const Limits& limits) {
  harness::reserve_queues(static_cast<int>(route.devices.size()));
  setenv("TUTTI_TIMEOUT", fmt::format("{:.0f}", limits.timeout.count()).c_str(), 1);
  setenv("NCCL_COMM_BLOCKING", "1", 1);
  setenv("TUTTI_FUSION", "1", 1);
  if (route.staged) setenv("NCCL_P2P_DISABLE", "1", 1);
  for (const char* name : {"NCCL_COMM_ID", "TUTTI_TRACE", "TUTTI_BATCH"})
    unsetenv(name);  // meant for the user's jobs
}

Finding check_transport(const Rank& rank, const char* name, const Route& route, std::string advice) {
  const std::string transport = rank.dump_entry("transport");
  const nlohmann::json fallback = rank.dump_entry("fallback");
  if (fallback.is_null()) return {name, route.label, Verdict::kOk, "the ranks use " + transport};
  return {
      name, route.label, Verdict::kWarning,
      fmt::format("the ranks use {}, since peer memory failed on {}", transport, fallback.get<std::string>()),
      std::move(advice)};
}

Finding check_graphs(const Device& device, ncclComm_t comm) {
  const harness::Stream stream = harness::create_stream();
  const harness::Buffer words = harness::allocate(harness::kIncremented * sizeof(std::uint32_t));
  const auto body = [](void* const* buffers, void*, tuttiStream_t on) {
    for (int kernel = 0; kernel < 16; ++kernel) harness::increment(static_cast<std::uint32_t*>(*buffers), on);
    return ncclSuccess;
  };
  void* buffer = words.get();
  tuttiBatch_t batch = nullptr;
  check(tuttiBatchCreate(&batch, comm, body, nullptr, &buffer, 1));
  for (int launch = 0; launch < 20; ++launch) check(tuttiBatchLaunch(batch, stream.get()));
  harness::synchronize(stream.get());
  double graph = 0;
  double plain = 0;
  check(tuttiBatchGetStat(batch, tuttiBatchGraphMicroseconds, &graph));
  check(tuttiBatchGetStat(batch, tuttiBatchPlainMicroseconds, &plain));
  check(tuttiBatchDestroy(batch));

  if (graph == 0)
    return {"graphs", device.label(), Verdict::kSkipped, "a graph could not be built, or TUTTI_BATCH is set"};
  return {
      "graphs",
      device.label(),
      graph <= plain ? Verdict::kOk : Verdict::kWarning,
      fmt::format("16 small kernels take {:.1f} us as a graph and {:.1f} us one by one", graph, plain),
      graph <= plain ? "" : "Batches take the faster way by themselves. Try your own program without graphs.",
      {{"graph_us", graph}, {"plain_us", plain}}};
}

}  // namespace

Findings exercise_device(const Device& device, const Limits& limits) {
  const Route alone{device.label(), {device.number}};
  prepare_environment(alone, limits);
  RankGroup group(alone.devices);
  group.join();
  Findings findings{
      {"kernels", device.label(), Verdict::kOk,
       fmt::format("they load on {}", group.first().dump_entry("deviceName").get<std::string>())}};
  if (harness::kOnGpu) findings.push_back(check_graphs(device, group.first().comm()));
  return findings;
}

Findings exercise_link(const Route& route, const Limits& limits) {
  prepare_environment(route, limits);
  RankGroup group(route.devices);
  group.join();
  Findings findings{check_transport(group.first(), "link", route, kLinkAdvice)};
  const char* advice =
      harness::kOnGpu && !route.staged ? kLinkAdvice : "Please report this, with the output of --json.";
  for (const Finding& finding : check_exactness(group, route.label, advice)) findings.push_back(finding);
  if (std::ranges::count(findings, Verdict::kFailure, &Finding::verdict) == 0)
    findings.push_back(check_speed(group, route.label, limits.timing));
  return findings;
}

Findings exercise_processes(const Route& route, const Limits& limits) {
  prepare_environment({.devices = {0}}, limits);
  std::string advice = "Let containers share IPC and process namespaces (--ipc=host --pid=host).";
  if (TUTTI_BACKEND_AMD) {
    const char* mode = std::getenv("HSA_ENABLE_IPC_MODE_LEGACY");
    advice = fmt::format("HSA_ENABLE_IPC_MODE_LEGACY is {}; try it with the other of 0 and 1. {}",
                         mode != nullptr ? mode : "unset", advice);
  }
  const auto run_rank = [&](int number, const ncclUniqueId& id) {
    harness::use_device(route.devices.at(number));
    const harness::Buffer memory = harness::allocate(Workspace::kBytes);
    Rank rank(number, 2, route.devices.at(number));
    rank.join(id);
    Finding finding = check_transport(rank, "ipc", route, advice);
    Workspace workspace(rank, memory.get(), 0);
    run_one_by_one(workspace, all_reduces());
    workspace.throw_if_wrong();
    return finding;
  };

  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) fail_system("open a pipe");
  ncclUniqueId id{};
  Child peer([&] {
    if (read(ends[0], &id, sizeof id) != sizeof id) fail_system("read the unique id");
    return run_rank(1, id);
  });
  check(ncclGetUniqueId(&id));
  if (write(ends[1], &id, sizeof id) != sizeof id) fail_system("pass the unique id on");
  const Finding finding = run_rank(0, id);
  peer.result(limits.peer);
  return {finding};
}

}  // namespace tutti::doctor
