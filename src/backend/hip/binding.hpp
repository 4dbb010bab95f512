// Finds the HIP runtime at its first use, on the amd back end. Linking one would put a second runtime
// into a program that brings its own, as PyTorch's wheels do.
#pragma once

namespace tutti::backend {

/// A function of the process's HIP runtime. The first call chooses that runtime and registers the kernels
/// with it. It throws if there is no usable runtime, and the next call looks again.
void* hip_function(const char* name);

}  // namespace tutti::backend
