// The main function that all *_perf programs share.
#pragma once

#include "harness/layout.hpp"

namespace tutti::perf {

/// Returns the exit code: 0, 1 for a wrong result or a failure, 2 for a bad command line.
int run_program(harness::Pattern pattern, int argc, char** argv) noexcept;

}  // namespace tutti::perf
