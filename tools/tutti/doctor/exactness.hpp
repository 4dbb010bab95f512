// Runs the trials on a route, and turns their outcomes into findings.
#pragma once

#include <string>

#include "doctor/ranks.hpp"
#include "doctor/report.hpp"

namespace tutti::doctor {

/// Returns the "exactness" finding, and one finding for each optional feature. Failures carry `advice`. On
/// return, `group` has no communicator.
Findings check_exactness(RankGroup& group, const std::string& subject, const std::string& advice);

}  // namespace tutti::doctor
