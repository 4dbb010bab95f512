#include "audit/command.hpp"

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "audit/binary.hpp"
#include "audit/mapped_file.hpp"
#include "audit/report.hpp"

namespace tutti::audit {
namespace {

/// Writes each code object to NUMBER.TARGET.co.
Observer extractor(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) refuse_system("make " + folder.string(), error.value());
  return [folder, number = 0](std::string_view target, Bytes code_object) mutable {
    const std::filesystem::path path = folder / fmt::format("{}.{}.co", number++, target);
    std::ofstream file(path, std::ios::binary);
    if (!(file << text_of(code_object) << std::flush)) refuse_system("write " + path.string());
  };
}

bool passes(const command::AuditOptions& options) {
  const MappedFile file(options.binary);
  const Observer observer = options.extract_to.empty() ? Observer{} : extractor(options.extract_to);
  const Report report = make_report(options.binary, read_kernels(file.bytes(), {}, observer), options.strict);
  fmt::print("{}", options.json ? format_json(report) : format_table(report));
  if (std::fflush(stdout) != 0) refuse_system("write the report");
  return report.failures() == 0;
}

}  // namespace
}  // namespace tutti::audit

int tutti::command::audit(const AuditOptions& options) {
  try {
    return audit::passes(options) ? 0 : 1;
  } catch (const std::bad_alloc&) {
    fmt::print(stderr, "tutti audit: {}: out of memory\n", options.binary);
  } catch (const std::exception& error) {
    fmt::print(stderr, "tutti audit: {}: {}\n", options.binary, error.what());
  }
  return 2;
}
