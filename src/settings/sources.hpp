// Where settings come from: the environment, and the configuration files of RCCL and NCCL.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

struct Sources {
  struct Value {
    std::string text;    ///< trimmed, and not empty
    std::string origin;  ///< "environment", or a file and a line
  };

  /// By name. The first source that gives a value wins.
  std::map<std::string, Value, std::less<>> values;
  std::vector<std::string> warnings;
};

/// Reads all NCCL_, RCCL_ and TUTTI_ environment variables, and then the configuration files.
Sources gather_sources();

/// Adds the NAME=VALUE lines of a file's contents.
void read_configuration(std::string contents, std::string_view path, Sources& sources);

}  // namespace tutti
