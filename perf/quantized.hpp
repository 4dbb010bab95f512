// quantized_perf: the quantized all-reduce beside the plain one.
#pragma once

namespace tutti::perf {

/// Returns the exit code: 0, 1 for a wrong result or a failure, 2 for a bad command line.
int run_quantized(int argc, char** argv) noexcept;

}  // namespace tutti::perf
