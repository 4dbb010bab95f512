#include "imports.hpp"

#include <elf.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <tutti/config.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <sstream>

#include "audit/elf.hpp"
#include "audit/mapped_file.hpp"
#include "commands.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace tutti::command {
namespace {

namespace fs = std::filesystem;

/// The dynamic section and symbols of an ELF file. Empty for any other file.
struct Linkage {
  std::set<std::string> defined;
  std::set<std::string> undefined;  ///< without weak symbols, which may stay unbound
  std::set<std::string> libraries;
};

/// Whether `symbol` is ncclName, mscclName, the twin of either, or such a C++ function.
bool is_of_the_api(std::string_view symbol) {
  if (consume(symbol, "_Z"))
    symbol.remove_prefix(std::min(symbol.find_first_not_of("0123456789"), symbol.size()));
  consume(symbol, "p");
  if (symbol.starts_with("ncclEp")) return false;  // of libnccl_ep, a library of its own
  return (consume(symbol, "nccl") || consume(symbol, "msccl")) && !symbol.empty() && symbol[0] >= 'A' &&
         symbol[0] <= 'Z';
}

Linkage read_linkage(const fs::path& path) {
  const audit::MappedFile file(path);
  if (!audit::is_elf(file.bytes())) return {};
  const audit::Elf elf = audit::read_elf(file.bytes(), {});
  const auto section = [&](std::string_view name) {
    const auto found = std::ranges::find(elf.sections, name, &audit::Section::name);
    return found != elf.sections.end() ? found->contents : audit::Bytes{};
  };
  const auto string_at = [strings = audit::text_of(section(".dynstr"))](std::uint64_t offset) {
    constexpr std::size_t kMaxLength = 1024;
    if (offset >= strings.size()) audit::refuse("damaged: a name lies outside the table of names");
    const std::string_view rest = strings.substr(offset, kMaxLength);
    return rest.substr(0, rest.find('\0'));
  };

  Linkage linkage;
  for (audit::Reader symbols(section(".dynsym"), "a symbol"); !symbols.done();) {
    const auto symbol = symbols.take<Elf64_Sym>();
    const std::string_view name = string_at(symbol.st_name);
    if (!is_of_the_api(name)) continue;
    if (symbol.st_shndx != SHN_UNDEF) {
      linkage.defined.emplace(name);
    } else if (ELF64_ST_BIND(symbol.st_info) != STB_WEAK) {
      linkage.undefined.emplace(name);
    }
  }
  for (audit::Reader entries(section(".dynamic"), "a dynamic entry"); !entries.done();) {
    const auto tag = entries.take<Elf64_Sxword>();
    const auto value = entries.take<Elf64_Xword>();
    if (tag != DT_NEEDED) continue;
    const std::string_view name = string_at(value);
    linkage.libraries.emplace(name.substr(0, name.find_first_of(".-")));  // wheels add -HASH to names
  }
  return linkage;
}

std::string shell_word(const std::string& text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? R"('\'')" : std::string(1, c);
  return word + '\'';
}

/// The first line that a shell command prints, or nothing if the command fails.
std::optional<std::string> first_line_of(const std::string& command) {
  FILE* pipe = popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor): its words are quoted
  if (pipe == nullptr) return std::nullopt;
  std::array<char, 4096> line{};
  const bool printed = std::fgets(line.data(), line.size(), pipe) != nullptr;
  if (pclose(pipe) != 0) return std::nullopt;
  return std::string(printed ? trim(line.data()) : "");
}

/// The executable file that the shell would run for `word`, or an empty path.
fs::path find_program(std::string_view word) {
  const char* path = std::getenv("PATH");
  const bool searches = word.find('/') == std::string_view::npos && path != nullptr;
  for (const std::string_view folder : split(searches ? path : "", ":")) {
    const fs::path program = fs::path(folder) / word;
    std::error_code error;
    if (fs::is_regular_file(program, error) && access(program.c_str(), X_OK) == 0) return program;
  }
  return {};
}

bool is_python(std::string_view word) {
  const std::string name = fs::path(word).filename();
  return name.starts_with("python") && name.find_first_not_of("0123456789.", 6) == std::string::npos;
}

/// `program` if it is Python, or the Python that its #! line names, or else an empty path.
fs::path python_of(const fs::path& program) {
  if (is_python(program.native())) return program;
  const std::string start = read_start_of(program, 512).value_or("");
  if (!start.starts_with("#!")) return {};
  const std::vector<std::string_view> words =
      split(std::string_view(start).substr(2, start.find('\n') - 2), " ");
  const auto found = std::ranges::find_if(words, is_python);
  return found != words.end() ? find_program(*found) : fs::path{};
}

/// The folder of the libraries of `python`'s PyTorch, which is not imported. Empty if there is none.
fs::path torch_libraries_of(const fs::path& python) {
  constexpr const char* kScript =
      "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])";
  const std::optional<std::string> package =
      first_line_of(fmt::format("{} -c {} </dev/null 2>/dev/null", shell_word(python), shell_word(kScript)));
  return package ? fs::path(*package) / "lib" : fs::path{};
}

void add_wheel(const fs::path& wheel, Imports& imports) {
  std::string folder = fs::temp_directory_path() / "tutti-wheel-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) audit::refuse_system("make a temporary folder");
  const auto remove = [](const char* path) {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  };
  const std::unique_ptr<const char, decltype(remove)> removal(folder.c_str(), remove);
  if (!first_line_of(fmt::format("python3 -m zipfile -e {} {} 2>/dev/null", shell_word(fs::absolute(wheel)),
                                 shell_word(folder))))
    audit::refuse("`python3 -m zipfile` cannot unpack it into {}", folder);
  imports.add_folder(folder);
}

/// A list is text in which symbols are words, as in the output of nm. A # starts a comment.
void add_list(const fs::path& list, Imports& imports) {
  constexpr std::size_t kMaxBytes = 16 << 20;
  const audit::MappedFile file(list);
  if (file.bytes().size() > kMaxBytes) audit::refuse("it is no binary or wheel, and a list may have 16 MiB");
  std::istringstream lines(as_ascii(std::string(audit::text_of(file.bytes()))));
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line.substr(0, line.find('#')));
    for (std::string word; words >> word;) {
      if (is_of_the_api(word)) imports.functions.insert(word.substr(0, word.find('@')));
    }
  }
}

Imports imports_of(const fs::path& path) {
  Imports imports;
  if (fs::is_directory(path)) {
    imports.add_folder(path);
    return imports;
  }
  const audit::MappedFile file(path);
  if (audit::is_elf(file.bytes())) {
    imports.add_binary(path);
  } else if (audit::text_of(file.bytes()).starts_with("PK\3\4")) {
    add_wheel(path, imports);
  } else {
    add_list(path, imports);
  }
  return imports;
}

}  // namespace

void Imports::add_binary(const fs::path& path) {
  Linkage linkage = read_linkage(path);
  if (linkage.undefined.empty()) return;
  functions.merge(linkage.undefined);
  libraries.merge(linkage.libraries);
}

void Imports::add_folder(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (entry.is_regular_file() && (name.ends_with(".so") || name.find(".so.") != std::string::npos))
      add_binary(entry.path());
  }
}

std::vector<std::string> Imports::unmet_by(const fs::path& library) const {
  std::vector<std::string> unmet;
  std::string_view backend = TUTTI_BACKEND;
  if (libraries.contains("librccl") && (libraries.contains("libamdhip64") || backend == "nvidia"))
    backend = "amd";
  if (libraries.contains("libnccl")) backend = "nvidia";
  if (backend != TUTTI_BACKEND)
    unmet.push_back(
        fmt::format("needs the {0} back end, and this build has {1}; build Tutti with -DTUTTI_BACKEND={0}",
                    backend, TUTTI_BACKEND));

  std::vector<std::string> missing;
  std::ranges::set_difference(functions, read_linkage(library).defined, std::back_inserter(missing));
  if (!missing.empty())
    unmet.push_back(fmt::format("needs functions that Tutti lacks: {}", fmt::join(missing, ", ")));
  return unmet;
}

fs::path drop_in_library() {
  fs::path library = fs::canonical("/proc/self/exe").parent_path().parent_path() / "lib" / TUTTI_DROP_IN_FILE;
  if (!fs::exists(library)) throw std::runtime_error(fmt::format("{} is missing", library.native()));
  return library;
}

void warn_of_unmet_imports(const std::vector<std::string>& words) {
  std::set<fs::path> programs;
  std::set<fs::path> pythons;
  for (const std::string& word : words) {
    const fs::path program = find_program(word);
    if (program.empty()) continue;
    const fs::path python = python_of(program);
    python.empty() ? programs.insert(program) : pythons.insert(python);
  }
  for (const fs::path& python : pythons) {
    if (fs::path folder = torch_libraries_of(python); !folder.empty()) programs.insert(std::move(folder));
  }
  for (const fs::path& program : programs) {
    Imports imports;
    try {
      fs::is_directory(program) ? imports.add_folder(program) : imports.add_binary(program);
    } catch (const std::runtime_error&) {
      continue;  // a file that cannot be examined may still run
    }
    for (const std::string& need : imports.unmet_by(drop_in_library()))
      fmt::print(stderr, "tutti run: {} {}\n", program.native(), need);
  }
}

int imports(const std::vector<std::string>& paths) {
  int code = 0;
  for (const std::string& path : paths) {
    try {
      const Imports found = imports_of(path);
      if (found.functions.empty()) audit::refuse("it imports nothing from RCCL or NCCL");
      const std::vector<std::string> unmet = found.unmet_by(drop_in_library());
      for (const std::string& need : unmet) fmt::print("{} {}\n", path, need);
      if (unmet.empty())
        fmt::print("{}: Tutti has all {} functions that it imports\n", path, found.functions.size());
      code = std::max(code, unmet.empty() ? 0 : 1);
    } catch (const std::runtime_error& error) {
      fmt::print(stderr, "tutti imports: {}: {}\n", path, error.what());
      code = 2;
    }
  }
  return code;
}

}  // namespace tutti::command
