// Times all-reduce and init on a route.
#pragma once

#include <string>

#include "doctor/limits.hpp"
#include "doctor/ranks.hpp"
#include "doctor/report.hpp"

namespace tutti::doctor {

/// `group` must have no communicator yet. If calls are too slow for `budget`, fewer and
/// smaller ones are made.
Finding check_speed(RankGroup& group, const std::string& subject, Seconds budget);

}  // namespace tutti::doctor
