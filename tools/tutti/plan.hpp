// `tutti plan`: what the library's planner would do on a machine, or on many like it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tutti::command {

struct PlanOptions {
  std::string operation = "AllReduce";
  std::uint64_t bytes = 0;  ///< as the perf programs count them
  int hosts = 1;
  std::vector<int> gpus;  ///< the GPU of each rank on a host; empty for one rank per GPU
  int cpu_ranks = 0;      ///< on each host, in place of GPUs
};

int plan(const PlanOptions& options);

}  // namespace tutti::command
