#include "doctor/inspection.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "support/text.hpp"
#include "topology/stack_cliff.hpp"

namespace tutti::doctor {
namespace {

namespace fs = std::filesystem;

/// Empty if there is no such file.
std::string first_word(const fs::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

Finding inspect_access(const fs::path& root, const fs::path& name, std::string_view if_missing,
                       std::string_view if_closed) {
  const fs::path path = root / name;
  Finding finding{"permissions", "/" + name.string(), Verdict::kOk, "this user may read and write it"};
  if (access(path.c_str(), R_OK | W_OK) == 0) return finding;
  const bool missing = errno == ENOENT;
  finding.verdict = Verdict::kFailure;
  finding.detail = missing ? "it is missing" : "this user may not read and write it";
  finding.advice = missing ? if_missing : if_closed;
  return finding;
}

Findings inspect_amd_permissions(const fs::path& root) {
  constexpr std::string_view kIfMissing =
      "Load the amdgpu driver. Give a container --device=/dev/kfd --device=/dev/dri.";
  constexpr std::string_view kIfClosed =
      "Join the groups render and video, and log in again. Give a container --group-add for them.";
  Findings findings{inspect_access(root, "dev/kfd", kIfMissing, kIfClosed)};
  // A container may be given only some of the GPUs, so one accessible render node is enough.
  Finding node{"permissions", "/dev/dri", Verdict::kFailure, "it has no render node",
               std::string(kIfMissing)};
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(root / "dev/dri", absent)) {
    const fs::path name = entry.path().filename();
    if (node.verdict != Verdict::kOk && name.string().starts_with("renderD"))
      node = inspect_access(root, "dev/dri" / name, kIfMissing, kIfClosed);
  }
  findings.push_back(node);
  return findings;
}

Finding inspect_iommu(const Device& device, const fs::path& folder) {
  const std::string type = first_word(folder / "iommu_group/type");
  if (!type.starts_with("DMA"))
    return {"iommu", device.label(), Verdict::kOk, "it is off, or passes addresses through"};
  return {
      "iommu", device.label(), Verdict::kWarning,
      "it translates this GPU's addresses, which can slow or lose writes between GPUs",
      "Boot with iommu=pt. If links still fail, turn ACS off in the firmware, or set NCCL_P2P_DISABLE=1."};
}

Finding inspect_bar(const Device& device, const fs::path& folder) {
  std::uint64_t largest = 0;
  std::ifstream file(folder / "resource");
  for (std::uint64_t first = 0, last = 0, flags = 0; file >> std::hex >> first >> last >> flags;) {
    if (last > first) largest = std::max(largest, last - first + 1);
  }
  if (largest == 0) return {"bar", device.label(), Verdict::kSkipped, "its size cannot be read"};
  const std::string detail =
      fmt::format("it has {} MiB, for {} MiB of memory", largest >> 20, device.memory >> 20);
  if (largest >= device.memory) return {"bar", device.label(), Verdict::kOk, detail};
  return {"bar", device.label(), Verdict::kWarning, detail + ", so peers on PCIe may not reach it",
          "Turn on Above 4G Decoding and Resizable BAR in the firmware, and turn CSM off."};
}

Finding inspect_stack(const Device& device, const fs::path& root) {
  const auto cliff = predict_cliff({device.target, device.bus_id, device.multiprocessors},
                                   root / "sys/class/kfd/kfd/topology/nodes");
  const std::string detail =
      fmt::format("the limit is {} bytes, and {}", device.stack_limit,
                  cliff ? fmt::format("the cliff is at {}", *cliff) : "there is no cliff");
  if (!cliff || device.stack_limit <= *cliff) return {"stack", device.label(), Verdict::kOk, detail};
  return {"stack", device.label(), Verdict::kWarning,
          detail + ": kernels with indirect calls launch slowly, though Tutti has none",
          "If your program has some, and their stacks fit, set TUTTI_STACK_LIMIT=fit. `tutti probe stack` "
          "measures it."};
}

Finding inspect_power(const Device& device, const fs::path& folder) {
  const std::string level = first_word(folder / "power_dpm_force_performance_level");
  if (level.empty()) return {"power", device.label(), Verdict::kSkipped, "its state cannot be read"};
  if (level.starts_with("profile_")) return {"power", device.label(), Verdict::kOk, "the state is " + level};
  return {
      "power", device.label(), Verdict::kWarning,
      fmt::format("the state is {}, in which a profiler's counters may read zero; collectives do not mind",
                  level),
      fmt::format(
          "To profile, write profile_standard to /sys/bus/pci/devices/{}/power_dpm_force_performance_level.",
          lower_case(device.bus_id))};
}

}  // namespace

Findings inspect_settings(const Settings& settings) {
  constexpr const char* kAdvice = "`tutti env` lists every setting and its origin.";
  Findings findings;
  for (const std::string& error : settings.errors)
    findings.push_back({"settings", "a value", Verdict::kFailure, error, kAdvice});
  for (const std::string& warning : settings.warnings)
    findings.push_back({"settings", "a mistake", Verdict::kWarning, warning, kAdvice});
  if (findings.empty()) findings.push_back({"settings", "all", Verdict::kOk, "they are understood"});
  return findings;
}

Findings inspect_permissions(std::string_view backend, const fs::path& root) {
  if (backend == "amd") return inspect_amd_permissions(root);
  if (backend != "nvidia") return {};
  if (fs::exists(root / "dev/dxg")) return {};  // under WSL
  return {inspect_access(root, "dev/nvidiactl", "Load NVIDIA's driver. Give a container --gpus.",
                         "Join the group that owns it, and log in again.")};
}

Findings inspect_devices(std::span<const Device> devices, const fs::path& root) {
  Findings findings;
  for (const Device& device : devices) {
    if (device.target.empty()) continue;
    const fs::path folder = root / "sys/bus/pci/devices" / lower_case(device.bus_id);
    if (std::error_code unread; devices.size() > 1 && !fs::exists(folder, unread)) {
      findings.push_back({"iommu", device.label(), Verdict::kSkipped, "sysfs does not show this GPU"});
    } else if (devices.size() > 1) {
      findings.insert(findings.end(), {inspect_iommu(device, folder), inspect_bar(device, folder)});
    }
    findings.push_back(inspect_stack(device, root));
    if (device.target.starts_with("gfx11") || device.target.starts_with("gfx12"))
      findings.push_back(inspect_power(device, folder));
  }
  return findings;
}

}  // namespace tutti::doctor
