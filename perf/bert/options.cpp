#include "bert/options.hpp"

#include <CLI/CLI.hpp>
#include <map>

namespace tutti::bert {

std::variant<Options, int> parse_options(int argc, char** argv, bool prints_messages) {
  const auto at_least = [](int minimum) { return CLI::Range(minimum, 1'000'000'000).description(""); };
  std::map<std::string, Type> types;
  for (const Type type : {Type::kFloat, Type::kHalf, Type::kBfloat16}) types.emplace(name_of(type), type);

  Options options;
  std::string type(name_of(options.type));
  CLI::App app("Runs and times BERT, split over the ranks that mpirun starts.", "tutti-bert");
  app.option_defaults()->always_capture_default();
  app.add_option("--model", options.model, "A Hugging Face folder, instead of BERT-Large on seeded weights");
  CLI::Option* input =
      app.add_option("--input", options.input, "A safetensors file of token ids, instead of seeded ones");
  app.add_option("--batch", options.sequences, "Sequences of seeded ids")
      ->check(at_least(1))
      ->excludes(input);
  app.add_option("--sequence", options.length, "Tokens in each of them")->check(at_least(1))->excludes(input);
  app.add_option("--output", options.output, "Write the last hidden states to this safetensors file");
  app.add_option("-d,--datatype", type, "The type of weights and activations")->check(CLI::IsMember(types));
  app.add_option("-n,--iters", options.iterations, "Timed passes; 0 for none")->check(at_least(0));
  app.add_option("--overlap", options.overlap, "How communication runs beside computation")
      ->check(CLI::IsMember({"auto", "off", "chunks", "halves", "quarters", "unfused"}));
  app.add_option("--blocks", options.blocks, "The most for an overlapped all-reduce; 0 to measure")
      ->check(at_least(0));
  app.add_option("--timeline", options.timeline,
                 "Write to this file when rank 0 computes, in a pass of each overlap mode");
  app.add_option("--vs", options.versus, "Also run on LIB.so, and print its time over Tutti's");
  CLI::Option* save =
      app.add_option("--save", options.save, "Only write the seeded model as a Hugging Face folder");
  for (CLI::Option* other : app.get_options()) {
    if (other != save && other != app.get_help_ptr()) save->excludes(other);
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (prints_messages) app.exit(error);
    return error.get_exit_code() == 0 ? 0 : 2;
  }
  options.type = types.at(type);
  return options;
}

}  // namespace tutti::bert
