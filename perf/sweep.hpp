// One worker's whole run: set up its ranks and the libraries, then go through types, operators and sizes.
#pragma once

#include "job.hpp"
#include "options.hpp"
#include "results.hpp"

namespace tutti::perf {

/// All workers return the same rows. Worker 0 prints each row as it is measured.
Results run_sweep(const Options& options, Worker& worker);

}  // namespace tutti::perf
