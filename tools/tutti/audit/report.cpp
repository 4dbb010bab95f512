#include "audit/report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <tuple>

namespace tutti::audit {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kJsonVersion = 1;

std::string format_verdict(const Verdict& verdict) {
  std::string names;
  for (const Violation& violation : verdict.violations) {
    names += fmt::format("{}{}", names.empty() ? "" : ",", violation.name);
  }
  return names.empty() ? "ok" : names;
}

std::string format_summary(const Report& report) {
  std::map<std::string_view, std::string_view> advice;
  for (const auto& [kernel, verdict] : report.rows) {
    for (const Violation& violation : verdict.violations) advice.emplace(violation.name, violation.advice);
  }
  std::string summary = fmt::format("Kernels that fail: {} of {}\n", report.failures(), report.rows.size());
  for (const auto& [name, text] : advice) summary += fmt::format("{}: {}\n", name, text);
  return summary;
}

Json describe(const Kernel& kernel, const Verdict& verdict) {
  Json violations = Json::array();
  for (const Violation& violation : verdict.violations) violations.push_back(violation.name);
  return {{"target", kernel.target},
          {"name", kernel.name},
          {"vgprs", kernel.vgprs},
          {"agprs", kernel.agprs},
          {"sgprs", kernel.sgprs},
          {"vgpr_spills", kernel.vgpr_spills},
          {"sgpr_spills", kernel.sgpr_spills},
          {"scratch", kernel.scratch},
          {"scratch_budget", verdict.budget ? Json(*verdict.budget) : Json()},
          {"dynamic_stack", kernel.dynamic_stack},
          {"hostcall", kernel.hostcall},
          {"violations", violations}};
}

}  // namespace

std::size_t Report::failures() const {
  return std::ranges::count_if(rows, [](const Row& row) { return !row.verdict.violations.empty(); });
}

Report make_report(std::string file, std::vector<Kernel> kernels, bool strict) {
  std::ranges::sort(kernels, {}, [](const Kernel& kernel) { return std::tie(kernel.target, kernel.name); });
  Report report{std::move(file), strict};
  for (Kernel& kernel : kernels) {
    Verdict verdict = judge(kernel, strict);
    report.rows.push_back({std::move(kernel), std::move(verdict)});
  }
  return report;
}

std::string format_table(const Report& report) {
  std::size_t target_width = std::string_view("TARGET").size();
  std::size_t verdict_width = std::string_view("VERDICT").size();
  for (const auto& [kernel, verdict] : report.rows) {
    target_width = std::max(target_width, kernel.target.size());
    verdict_width = std::max(verdict_width, format_verdict(verdict).size());
  }

  constexpr std::string_view kRow = "{:<{}}  {:>5} {:>5} {:>5}  {:>8} {:>8}  {:>7} {:>6}  {:<{}}  {}\n";
  std::string table = fmt::format(kRow, "TARGET", target_width, "VGPRS", "AGPRS", "SGPRS", "V-SPILLS",
                                  "S-SPILLS", "SCRATCH", "BUDGET", "VERDICT", verdict_width, "KERNEL");
  for (const auto& [kernel, verdict] : report.rows) {
    const std::string scratch = fmt::format("{}{}", kernel.scratch, kernel.dynamic_stack ? "+" : "");
    const std::string budget = verdict.budget ? std::to_string(*verdict.budget) : "-";
    table += fmt::format(kRow, kernel.target, target_width, kernel.vgprs, kernel.agprs, kernel.sgprs,
                         kernel.vgpr_spills, kernel.sgpr_spills, scratch, budget, format_verdict(verdict),
                         verdict_width, kernel.name);
  }
  return table + "\n" + format_summary(report);
}

std::string format_json(const Report& report) {
  Json json{{"format", "tutti-audit"},
            {"version", kJsonVersion},
            {"file", report.file},
            {"strict", report.strict},
            {"failures", report.failures()}};
  for (const auto& [kernel, verdict] : report.rows) json["kernels"].push_back(describe(kernel, verdict));
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tutti::audit
