// The entry point of quantized_perf.
#include "quantized.hpp"

int main(int argc, char** argv) { return tutti::perf::run_quantized(argc, argv); }
