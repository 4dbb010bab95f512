// `tutti tune`: measures variants and block shapes against the default, and writes a tuning file.
#pragma once

namespace tutti::perf {

/// Returns the exit code: 0, 1 for a failure, 2 for a bad command line.
int run_tune(int argc, char** argv) noexcept;

}  // namespace tutti::perf
