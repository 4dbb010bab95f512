// The entry point of batch_perf.
#include "batches.hpp"

int main(int argc, char** argv) { return tutti::perf::run_batches(argc, argv); }
