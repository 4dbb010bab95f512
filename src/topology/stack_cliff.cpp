#include "topology/stack_cliff.hpp"

#include <cstdlib>

#include "support/text.hpp"
#include "topology/architecture.hpp"

namespace tutti {
namespace {

std::optional<WaveSlots> slots_of(const KfdProperties& values) {
  const auto ratio = [&](const char* count, const char* each) {
    const std::uint64_t divisor = values[each];
    return static_cast<std::uint32_t>(divisor != 0 ? values[count] / divisor : 0);
  };
  const WaveSlots slots{ratio("simd_count", "simd_per_cu"), ratio("array_count", "simd_arrays_per_engine"),
                        static_cast<std::uint32_t>(values["max_slots_scratch_cu"])};
  if (slots.compute_units == 0 || slots.shader_engines == 0 || slots.per_compute_unit == 0)
    return std::nullopt;
  return slots;
}

WaveSlots find_slots(const GpuFacts& gpu, const Architecture& architecture,
                     const std::filesystem::path& nodes) {
  for (const KfdGpu& node : read_kfd_gpus(nodes)) {
    if (node.bus_id != lower_case(gpu.bus_id)) continue;
    if (const auto slots = slots_of(node.properties)) return *slots;
  }
  // Where waves have 32 lanes, the runtime counts pairs of compute units.
  return {std::max(gpu.compute_units, 1U) * (64 / architecture.wave), architecture.largest.shader_engines};
}

std::uint64_t runtime_setting(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::strtoull(text, nullptr, 10) : 0;
}

}  // namespace

std::optional<std::uint32_t> predict_cliff(const GpuFacts& gpu, const std::filesystem::path& nodes) {
  const Architecture& architecture = architecture_of(gpu.target);
  if (architecture.scratch != Scratch::kCliff || runtime_setting("HSA_NO_SCRATCH_RECLAIM") == 1) {
    return std::nullopt;
  }
  const std::uint64_t limit = runtime_setting("HSA_SCRATCH_SINGLE_LIMIT");
  return architecture.cliff(find_slots(gpu, architecture, nodes), limit != 0 ? limit : kScratchLimit);
}

}  // namespace tutti
