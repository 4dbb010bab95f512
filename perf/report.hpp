// Results as text, in rccl-tests' columns, and as JSON.
#pragma once

#include <string>

#include "options.hpp"
#include "results.hpp"

namespace tutti::perf {

std::string format_heading(const Options& options, const Results& results);
std::string format_row(const Options& options, const Row& row);
std::string format_summary(const Options& options, const Summary& summary);

/// docs/perf-programs.md describes the format.
std::string format_json(const Options& options, const Results& results);

}  // namespace tutti::perf
