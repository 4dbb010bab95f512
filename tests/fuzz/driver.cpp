// libFuzzer's entry points. The last argument is the folder of the corpus, into which the seeds go.

#include <cstdint>
#include <filesystem>
#include <fstream>

#include "target.hpp"

// NOLINTNEXTLINE(readability-non-const-parameter): libFuzzer fixes the signature
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const std::filesystem::path corpus = (*argv)[*argc - 1];
  int number = 0;
  for (const std::string& seed : tutti::fuzz::seeds()) {
    tutti::fuzz::require(tutti::fuzz::parse(seed), "a seed is refused");
    if (is_directory(corpus)) std::ofstream(corpus / ("seed-" + std::to_string(++number))) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  tutti::fuzz::parse({reinterpret_cast<const char*>(data), size});
  return 0;
}
