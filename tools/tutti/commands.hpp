// The subcommands. Each returns the exit code.
#pragma once

#include <string>
#include <vector>

namespace tutti::command {

/// Replaces this process with `words`, with Tutti in place of RCCL or NCCL. Returns only if it cannot.
int run(std::vector<std::string> words);

/// Replaces this process with the tuner, which needs MPI and the library. Returns only if it cannot.
int tune(std::vector<std::string> flags);

/// The same with the doctor, which needs the library.
int doctor(std::vector<std::string> flags);

/// Shows the stack cliff that a GPU has beside the one that is predicted.
int probe_stack(int device);

/// Names the straggler in the traces at `paths`. Merges them into `output`, unless that is empty.
int trace(const std::vector<std::string>& paths, const std::string& output);

/// Lists every setting. Fails if one has a value with which no communicator could be made.
int env(bool explains);

}  // namespace tutti::command
