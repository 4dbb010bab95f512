// Running the programs that were built.
#pragma once

#include <fmt/core.h>
#include <sys/wait.h>

#include <cstdio>
#include <filesystem>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

namespace tutti::test {

using Row = std::vector<std::string>;

struct Outcome {
  int code = -1;
  std::string output;
  std::vector<Row> rows;  ///< the lines of the table, split into columns
};

/// The path of a built file, relative to this executable, so that a build can be copied to another machine.
inline std::string built(const std::string& path) {
  return std::filesystem::canonical("/proc/self/exe").parent_path().parent_path() / path;
}

inline Outcome shell(const std::string& command) {
  Outcome outcome;
  // NOLINTNEXTLINE(bugprone-command-processor): the tests type commands as a user would
  FILE* pipe = popen(fmt::format("timeout 300 {} 2>&1", command).c_str(), "r");
  for (int c = 0; (c = std::fgetc(pipe)) != EOF;) outcome.output += static_cast<char>(c);
  const int status = pclose(pipe);
  if (WIFEXITED(status)) outcome.code = WEXITSTATUS(status);

  std::istringstream lines(outcome.output);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    if (line.starts_with(' '))
      outcome.rows.emplace_back(std::istream_iterator<std::string>(words),
                                std::istream_iterator<std::string>());
  }
  return outcome;
}

inline Outcome run(const std::string& prefix, const std::string& program, const std::string& flags) {
  return shell(fmt::format("{} '{}' {}", prefix, built("bin/" + program), flags));
}

}  // namespace tutti::test
