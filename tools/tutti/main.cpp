// The tutti command.

#include <fmt/core.h>
#include <tutti/config.h>

#include <CLI/CLI.hpp>

#include "audit/command.hpp"
#include "commands.hpp"
#include "plan.hpp"
#include "topo.hpp"

namespace {

namespace command = tutti::command;

/// Each subcommand runs in its CLI11 callback. The members hold the parsed options for those callbacks.
class Commands {
 public:
  Commands() {
    app_.set_version_flag("--version", "Tutti " TUTTI_VERSION ", " TUTTI_BACKEND " back end");
    app_.require_subcommand(1);
    app_.add_subcommand("run", "Run a program with Tutti swapped in: tutti run -- COMMAND [ARGUMENT...]")
        ->callback([] { throw CLI::RequiredError("A command to run"); });
    app_.add_subcommand("doctor", "Check that Tutti works here, and say how to mend what does not");
    add_env();
    add_imports();
    add_topo();
    add_plan();
    add_audit();
    add_probe();
    app_.add_subcommand("tune", "Find what beats the default here: mpirun -np N tutti tune");
    add_trace();
  }

  int dispatch(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
      return code_;
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : 2;
    }
  }

 private:
  void add_env() {
    CLI::App* env = app_.add_subcommand("env", "List every setting with its value and origin");
    env->add_flag("-v,--verbose", explains_, "Say what each means");
    env->callback([this] { code_ = command::env(explains_); });
  }

  void add_imports() {
    CLI::App* imports =
        app_.add_subcommand("imports", "Check that Tutti has what a program imports from RCCL or NCCL");
    imports->add_option("paths", paths_, "Binaries, folders, wheels or lists of symbols")->required();
    imports->callback([this] { code_ = command::imports(paths_); });
  }

  void add_topo() {
    CLI::App* topo = app_.add_subcommand(
        "topo", "Show this machine, or TUTTI_TOPOLOGY_FILE's, and the paths between ranks");
    topo->add_option("--gpus", gpus_, "Each rank's GPU, such as 0,2,4. Default: a rank on each")
        ->delimiter(',');
    topo->add_option("--format", format_, "dot is for Graphviz")
        ->check(CLI::IsMember({"text", "dot"}))
        ->capture_default_str();
    topo->callback([this] {
      code_ = command::topo(gpus_, format_ == "dot" ? command::TopoFormat::kDot : command::TopoFormat::kText);
    });
  }

  void add_plan() {
    CLI::App* plan = app_.add_subcommand(
        "plan", "Show how a collective would run here, or on TUTTI_TOPOLOGY_FILE's machine");
    plan->add_option("OPERATION", plan_.operation, "Such as all-reduce")->required();
    plan->add_option("SIZE", plan_.bytes, "Of the whole buffer, such as 64K")
        ->required()
        ->transform(CLI::AsSizeValue(false))
        ->check(CLI::Range(std::uint64_t{1}, std::uint64_t{1} << 48));
    plan->add_option("--hosts", plan_.hosts, "How many such machines")
        ->check(CLI::Range(1, 8192))
        ->capture_default_str();
    auto* gpus =
        plan->add_option("--gpus", plan_.gpus, "The GPU of each rank on a host. Default: a rank on each")
            ->delimiter(',');
    plan->add_option("--cpu-ranks", plan_.cpu_ranks, "Ranks on each host, for the host back end")
        ->check(CLI::Range(1, 8192))
        ->excludes(gpus);
    plan->callback([this] { code_ = command::plan(plan_); });
  }

  void add_audit() {
    CLI::App* audit = app_.add_subcommand("audit", "Check the AMD kernels in a HIP binary; needs no GPU");
    audit->add_option("BINARY", audit_.binary, "A program, library, object file, bundle or code object")
        ->required();
    audit->add_flag("--strict", audit_.strict, "Allow no scratch memory at all");
    audit->add_flag("--json", audit_.json, "Write JSON in place of the table");
    audit->add_option("--extract", audit_.extract_to, "Also write the code objects to this folder");
    audit->callback([this] { code_ = command::audit(audit_); });
  }

  void add_probe() {
    CLI::App* stack = app_.add_subcommand("probe", "Measure a property of the GPU")
                          ->require_subcommand(1)
                          ->add_subcommand("stack", "Find the stack limit past which launches are slow");
    stack->add_option("-d,--device", device_, "The GPU")
        ->check(CLI::NonNegativeNumber)
        ->capture_default_str();
    stack->callback([this] { code_ = command::probe_stack(device_); });
  }

  void add_trace() {
    CLI::App* trace =
        app_.add_subcommand("trace", "Merge the timelines from TUTTI_TRACE, and name the straggler");
    trace->add_option("paths", paths_, "The folder, or files")->required()->check(CLI::ExistingPath);
    trace->add_option("-o,--output", output_, "Write the merged timeline here, for Perfetto");
    trace->callback([this] { code_ = command::trace(paths_, output_); });
  }

  CLI::App app_{"GPU collectives behind the RCCL and NCCL C API.", "tutti"};
  int code_ = 0;
  bool explains_ = false;
  std::vector<int> gpus_;
  std::string format_ = "text";
  command::PlanOptions plan_;
  command::AuditOptions audit_;
  int device_ = 0;
  std::vector<std::string> paths_;
  std::string output_;
};

int dispatch(int argc, char** argv) {
  // All arguments after tune, doctor and run, including flags, belong to another program.
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (!words.empty() && words[0] == "tune") return command::tune({words.begin() + 1, words.end()});
  if (!words.empty() && words[0] == "doctor") return command::doctor({words.begin() + 1, words.end()});
  if (words.size() > 1 && words[0] == "run") {
    if (!words[1].starts_with('-')) return command::run({words.begin() + 1, words.end()});
    if (words[1] == "--" && words.size() > 2) return command::run({words.begin() + 2, words.end()});
  }
  return Commands().dispatch(argc, argv);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return dispatch(argc, argv);
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "tutti: %s\n", error.what()));
    return 1;
  }
}
