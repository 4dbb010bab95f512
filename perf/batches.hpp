// batch_perf: small all-reduces with a small kernel before each, as a batch and one by one.
#pragma once

namespace tutti::perf {

/// Returns the exit code: 0, 1 for a wrong result or a failure, 2 for a bad command line.
int run_batches(int argc, char** argv) noexcept;

}  // namespace tutti::perf
