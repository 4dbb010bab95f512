// The doctor's findings and their report. docs/doctor.md describes the JSON format.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace tutti::doctor {

enum class Verdict : std::uint8_t { kOk, kSkipped, kWarning, kFailure };

struct Finding {
  std::string check;    ///< such as "iommu"
  std::string subject;  ///< such as "GPU 1"
  Verdict verdict = Verdict::kOk;
  std::string detail;
  std::string advice{};  ///< how to fix the problem
  nlohmann::json figures = nlohmann::json::object();
};
using Findings = std::vector<Finding>;

struct Device {
  int number = 0;
  std::string name;
  std::string target{};  ///< such as "gfx90a"; empty for a CPU
  std::string bus_id{};
  std::uint64_t memory = 0;
  std::uint32_t multiprocessors = 0;
  std::uint64_t stack_limit = 0;

  [[nodiscard]] std::string label() const { return target.empty() ? "CPU" : "GPU " + std::to_string(number); }
};

NLOHMANN_JSON_SERIALIZE_ENUM(Verdict, {{Verdict::kOk, "ok"},
                                       {Verdict::kSkipped, "skipped"},
                                       {Verdict::kWarning, "warning"},
                                       {Verdict::kFailure, "failure"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finding, check, subject, verdict, detail, advice, figures)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Device, number, name, target, bus_id, memory, multiprocessors, stack_limit)

/// Prints each finding as it comes, so that a slow check does not hide the earlier ones.
class Report {
 public:
  void add(const Findings& findings);
  void set_devices(std::vector<Device> devices) { devices_ = std::move(devices); }

  [[nodiscard]] std::size_t count(Verdict verdict) const;
  [[nodiscard]] std::string summary() const;
  [[nodiscard]] std::string json() const;

 private:
  std::vector<Device> devices_;
  Findings findings_;
};

/// Serializes `json`, replacing invalid UTF-8, which names and messages from drivers may contain.
inline std::string to_text(const nlohmann::json& json, int indent = -1) {
  return json.dump(indent, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace tutti::doctor
