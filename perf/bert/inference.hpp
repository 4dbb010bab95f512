// The main flow of tutti-bert.
#pragma once

#include "bert/options.hpp"
#include "job.hpp"

namespace tutti::bert {

/// One rank's part in loading, running and timing the model. Rank 0 prints the report and writes the output.
void run_inference(const Options& options, perf::Worker& worker);

}  // namespace tutti::bert
