// The subcommands. Each returns the exit code.
#pragma once

#include <string>
#include <vector>

namespace tutti::command {

/// Replaces this process with `words`, with Tutti in place of RCCL or NCCL. Returns only if it cannot.
int run(std::vector<std::string> words);

/// Replaces this process with the tuner, which needs MPI and the library. Returns only if it cannot.
int tune(std::vector<std::string> flags);

/// Replaces this process with tutti-doctor, which needs the library. Returns only if it cannot.
int doctor(std::vector<std::string> flags);

/// Checks what each binary, folder, wheel or list of symbols imports from RCCL or NCCL against this build.
int imports(const std::vector<std::string>& paths);

/// Prints a GPU's measured and predicted stack cliff.
int probe_stack(int device);

/// Names the straggler in the traces at `paths`. Merges them into `output`, unless that is empty.
int trace(const std::vector<std::string>& paths, const std::string& output);

/// Lists every setting. Fails if a setting has a value that would make communicator creation fail.
int env(bool explains);

}  // namespace tutti::command
