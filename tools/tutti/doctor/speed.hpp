// Times all-reduce and init on a route.
#pragma once

#include <string>

#include "doctor/limits.hpp"
#include "doctor/ranks.hpp"
#include "doctor/report.hpp"

namespace tutti::doctor {

/// The ranks have no communicator yet. Where calls are too slow for `budget`, it makes fewer and smaller
/// ones.
Finding check_speed(RankGroup& group, const std::string& subject, Seconds budget);

}  // namespace tutti::doctor
