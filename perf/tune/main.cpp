// The entry point of tutti-tune.
#include "tune/tune.hpp"

int main(int argc, char** argv) { return tutti::perf::run_tune(argc, argv); }
