// The entry point of the *_perf programs, compiled once for each collective.

#include "program.hpp"

int main(int argc, char** argv) {
  return tutti::perf::run_program(tutti::harness::Pattern::TUTTI_PERF_PATTERN, argc, argv);
}
