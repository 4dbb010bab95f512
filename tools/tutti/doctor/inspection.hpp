// The checks that only read: settings, device files and sysfs. `root` stands for "/".
#pragma once

#include <filesystem>
#include <span>
#include <string_view>

#include "doctor/report.hpp"
#include "settings/settings.hpp"

namespace tutti::doctor {

Findings inspect_settings(const Settings& settings);

/// Checks access to the device files that `backend` needs.
Findings inspect_permissions(std::string_view backend, const std::filesystem::path& root);

/// The IOMMU, the BAR, the stack limit and the power state of each GPU.
Findings inspect_devices(std::span<const Device> devices, const std::filesystem::path& root);

}  // namespace tutti::doctor
