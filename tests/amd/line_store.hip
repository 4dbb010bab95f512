// A store of an LL line, and the store whose scope it must have.

#include "kernels/hip/intrinsics.hpp"

extern "C" {

__global__ void stores_word(std::uint64_t* to, std::uint64_t word) {
  tutti::intrinsics::store_word(to + threadIdx.x, word);
}

__global__ void stores_line(std::uint64_t* to, tutti::LlLine line) {
  tutti::intrinsics::store_line(to + 2 * threadIdx.x, line);
}
}
