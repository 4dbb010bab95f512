// The table of GPU architectures, including each one's stack cliff.
//
// AMD's runtime sizes a kernel's scratch memory for every wave that the device can hold. Up to a limit, the
// runtime keeps that memory between launches. Beyond the limit, it allocates and frees the memory on each
// launch, which takes 20 times as long. The stack cliff is the scratch per lane at which that starts.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "support/math.hpp"

namespace tutti {

enum class Scratch : std::uint8_t {
  kCliff,
  kKept,  ///< the runtime keeps scratch of any size, or at least of far more than any stack
};

/// The links over which ordinary device memory stays coherent while kernels on two GPUs use it. Over other
/// links, a GPU's L2 cache keeps lines that another GPU has since written, regardless of fences.
enum class Coherence : std::uint8_t { kNowhere, kOverXgmi, kEverywhere };

/// The wave capacity of a device, for which the runtime sizes scratch memory.
struct WaveSlots {
  std::uint32_t compute_units = 0;
  std::uint32_t shader_engines = 1;
  std::uint32_t per_compute_unit = 32;
};

/// The default of HSA_SCRATCH_SINGLE_LIMIT.
inline constexpr std::uint64_t kScratchLimit = std::uint64_t{140} * kMiB;

struct Architecture {
  std::string_view prefix;  ///< of the target names that the row matches
  std::uint32_t wave;       ///< lanes per wave
  std::uint32_t threads;    ///< maximum threads in a block of Tutti's kernels
  bool fnuz;                ///< fp8 uses the FNUZ encodings
  Coherence coherence;
  Scratch scratch;
  std::uint32_t wave_granule;  ///< a wave's scratch is a multiple of this many bytes
  WaveSlots largest;           ///< of the largest device, which has the lowest cliff

  /// The maximum scratch bytes per lane that still launch at full speed; nullopt if there is no cliff.
  [[nodiscard]] constexpr std::optional<std::uint32_t> cliff(WaveSlots device,
                                                             std::uint64_t limit = kScratchLimit) const {
    if (scratch != Scratch::kCliff) return std::nullopt;
    const std::uint64_t waves =
        std::uint64_t{round_up(device.compute_units, device.shader_engines)} * device.per_compute_unit;
    return static_cast<std::uint32_t>(min_of(limit / waves / wave_granule * wave_granule / wave, UINT32_MAX));
  }

  /// The lowest cliff among the architecture's devices.
  [[nodiscard]] constexpr std::optional<std::uint32_t> scratch_budget() const { return cliff(largest); }
};

/// Blocks on AMD have 256 threads: each wave may then use all of a SIMD's registers, so nothing spills. The
/// last row matches unknown targets, and has the smallest blocks and the lowest cliff.
inline constexpr std::array kArchitectures{
    Architecture{"gfx906", 64, 256, true, Coherence::kNowhere, Scratch::kCliff, 1024, {64, 4}},
    Architecture{"gfx908", 64, 256, true, Coherence::kNowhere, Scratch::kCliff, 1024, {120, 8}},
    Architecture{"gfx90a", 64, 256, true, Coherence::kOverXgmi, Scratch::kCliff, 1024, {110, 8}},
    Architecture{"gfx942", 64, 256, true, Coherence::kOverXgmi, Scratch::kKept, 1024, {304, 32}},
    Architecture{"gfx950", 64, 256, false, Coherence::kOverXgmi, Scratch::kKept, 1024, {256, 32}},
    Architecture{"gfx103", 32, 256, true, Coherence::kNowhere, Scratch::kCliff, 1024, {80, 4}},
    Architecture{"gfx110", 32, 256, true, Coherence::kNowhere, Scratch::kCliff, 256, {96, 6}},
    Architecture{"gfx115", 32, 256, true, Coherence::kNowhere, Scratch::kCliff, 256, {40, 2}},
    Architecture{"gfx12", 32, 256, false, Coherence::kNowhere, Scratch::kCliff, 256, {64, 4}},
    Architecture{"sm_", 32, 512, false, Coherence::kEverywhere, Scratch::kKept, 512, {}},
    Architecture{"", 64, 256, true, Coherence::kNowhere, Scratch::kCliff, 1024, {128, 8}},
};

/// `target` is a name such as "gfx90a", "gfx942:xnack-" or "sm_90".
constexpr const Architecture& architecture_of(std::string_view target) {
  return *std::ranges::find_if(kArchitectures,
                               [&](const Architecture& row) { return target.starts_with(row.prefix); });
}

}  // namespace tutti
