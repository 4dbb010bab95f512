#include "doctor/report.hpp"

#include <fmt/core.h>
#include <tutti/config.h>

#include <algorithm>
#include <cstdio>

namespace tutti::doctor {

void Report::add(const Findings& findings) {
  for (const Finding& finding : findings) {
    fmt::print("{:<9}{:<13}{}: {}\n", nlohmann::json(finding.verdict).get<std::string>(), finding.check,
               finding.subject, finding.detail);
    if (!finding.advice.empty()) fmt::print("{:<22}{}\n", "", finding.advice);
    findings_.push_back(finding);
  }
  static_cast<void>(std::fflush(stdout));
}

std::size_t Report::count(Verdict verdict) const {
  return static_cast<std::size_t>(std::ranges::count(findings_, verdict, &Finding::verdict));
}

std::string Report::summary() const {
  return fmt::format("{} ok, {} skipped, {} warnings, {} failures", count(Verdict::kOk),
                     count(Verdict::kSkipped), count(Verdict::kWarning), count(Verdict::kFailure));
}

std::string Report::json() const {
  const nlohmann::json all{{"format", "tutti-doctor"}, {"version", 1},        {"tutti", TUTTI_VERSION},
                           {"backend", TUTTI_BACKEND}, {"devices", devices_}, {"findings", findings_}};
  return to_text(all, 2) + '\n';
}

}  // namespace tutti::doctor
