// The audit's findings, as a table and as JSON.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "audit/kernel.hpp"
#include "audit/verdict.hpp"

namespace tutti::audit {

struct Report {
  struct Row {
    Kernel kernel;
    Verdict verdict;
  };

  std::string file;
  bool strict;
  std::vector<Row> rows;  ///< by target, then by name

  [[nodiscard]] std::size_t failures() const;
};

Report make_report(std::string file, std::vector<Kernel> kernels, bool strict);

std::string format_table(const Report& report);
std::string format_json(const Report& report);

}  // namespace tutti::audit
