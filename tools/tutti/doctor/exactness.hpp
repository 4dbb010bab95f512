// Runs the trials on a route, and turns their outcomes into findings.
#pragma once

#include <string>

#include "doctor/ranks.hpp"
#include "doctor/report.hpp"

namespace tutti::doctor {

/// `exactness`, and a finding for each feature that does not apply everywhere. Failures carry `advice`. The
/// ranks are left without a communicator.
Findings check_exactness(RankGroup& group, const std::string& subject, const std::string& advice);

}  // namespace tutti::doctor
