// The subcommands that exec another program: run, doctor and tune.

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <stdexcept>

#include "commands.hpp"
#include "imports.hpp"

namespace tutti::command {
namespace {

void prepend(const char* name, const std::string& entry) {
  const char* old = std::getenv(name);
  setenv(name, (old == nullptr || *old == '\0' ? entry : entry + ':' + old).c_str(), 1);
}

std::filesystem::path own_folder() { return std::filesystem::canonical("/proc/self/exe").parent_path(); }

int exec_program(std::vector<std::string> words) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int error = errno;
  fmt::print(stderr, "tutti: cannot run {}: {}\n", words[0], std::strerror(error));
  return error == ENOENT ? 127 : 126;  // as a shell does
}

}  // namespace

int run(std::vector<std::string> words) {
  const std::string library = drop_in_library();
  if (library.find_first_of(":;") != std::string::npos) {
    throw std::runtime_error(
        fmt::format("the loader cannot be given {}, which has a colon or a semicolon", library));
  }

  warn_of_unmet_imports(words);

  // Preloading overrides even a copy that a program bundles, as PyTorch does. LD_PRELOAD cannot hold a space,
  // so for such a path it gets Tutti's own soname, which can resolve only to Tutti, through LD_LIBRARY_PATH.
  prepend("LD_PRELOAD", library.find(' ') == std::string::npos ? library : TUTTI_OWN_FILE);
  prepend("LD_LIBRARY_PATH", std::filesystem::path(library).parent_path());
  setenv("VLLM_NCCL_SO_PATH", library.c_str(), 1);

  return exec_program(std::move(words));
}

int doctor(std::vector<std::string> flags) {
  flags.insert(flags.begin(), own_folder() / "tutti-doctor");
  return exec_program(std::move(flags));
}

int tune(std::vector<std::string> flags) {
  flags.insert(flags.begin(), own_folder() / "tutti-tune");
  return exec_program(std::move(flags));
}

}  // namespace tutti::command
