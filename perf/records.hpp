// Results as the records of rccl-tests' -Z, which cluster validation suites parse.
#pragma once

#include <string>

#include "options.hpp"
#include "results.hpp"

namespace tutti::perf {

/// One record for each row and placement, as CSV or as a JSON list.
std::string format_records(const Options& options, const Results& results);

}  // namespace tutti::perf
