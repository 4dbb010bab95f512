// The command line.
#pragma once

#include <cstddef>
#include <string>
#include <variant>

#include "bert/elements.hpp"
#include "harness/platform.hpp"

namespace tutti::bert {

struct Options {
  std::string model;  ///< empty for BERT-Large on seeded weights
  std::string input;  ///< empty for seeded ids, in the shape below
  std::size_t sequences = 1;
  std::size_t length = 384;
  std::string output;
  Type type = harness::kOnGpu ? Type::kHalf : Type::kFloat;
  int iterations = harness::kOnGpu ? 20 : 3;
  std::string overlap = "auto";
  int blocks = 0;
  std::string timeline;
  std::string versus;
  std::string save;
};

/// Returns the options, or an exit code after --help or an error. Prints only if `prints_messages`.
std::variant<Options, int> parse_options(int argc, char** argv, bool prints_messages);

}  // namespace tutti::bert
