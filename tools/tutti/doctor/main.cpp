// tutti-doctor, which `tutti doctor` executes, so that `tutti` itself needs neither the library nor a device.

#include <fmt/core.h>
#include <tutti/config.h>

#include <CLI/CLI.hpp>
#include <fstream>

#include "doctor/exercises.hpp"
#include "doctor/inspection.hpp"
#include "doctor/isolation.hpp"
#include "support/error.hpp"

namespace tutti::doctor {
namespace {

/// Every pair of devices, all devices, and all devices through host memory. A single device gets two ranks.
std::vector<Route> routes_among(const std::vector<Device>& devices) {
  std::vector<Route> routes;
  Route all{"all GPUs"};
  for (const Device& device : devices) {
    for (const int other : all.devices)
      routes.push_back({fmt::format("GPUs {} and {}", other, device.number), {other, device.number}});
    all.devices.push_back(device.number);
  }
  if (devices.size() == 1)
    all = {"two ranks on " + devices[0].label(), {devices[0].number, devices[0].number}};
  if (devices.size() != 2) routes.push_back(all);
  routes.push_back({all.label + ", through shared memory", all.devices, true});
  return routes;
}

class CheckRunner {
 public:
  explicit CheckRunner(Seconds time) : total_(time), left_(time) {}

  const Report& run_checks(const std::vector<int>& chosen) {
    report_.add(inspect_settings(read_settings()));
    if (report_.count(Verdict::kFailure) != 0) return report_;  // no communicator could be made
    report_.add(inspect_permissions(TUTTI_BACKEND, "/"));
    std::vector<Device> devices = find_devices(chosen);
    report_.set_devices(devices);
    report_.add(inspect_devices(devices, "/"));

    std::erase_if(devices, [&](const Device& device) {
      const std::string advice =
          fmt::format("If no kernel fits it, build Tutti with {} in CMAKE_{}_ARCHITECTURES.",
                      device.target.substr(device.target.find('_') + 1), TUTTI_BACKEND_AMD ? "HIP" : "CUDA");
      return !run_check({"kernels", device.label(), {}, "", device.target.empty() ? "" : advice},
                        [&] { return exercise_device(device, limits()); });
    });
    if (devices.empty()) return report_;
    const std::vector<Route> routes = routes_among(devices);
    constexpr const char* kAdvice =
        "Look at the warnings above and at the kernel's log, and try NCCL_P2P_DISABLE=1.";
    run_check({"ipc", routes[0].label, {}, "", kAdvice},
              [&] { return exercise_processes(routes[0], limits()); });
    for (const Route& route : routes) {
      run_check({"link", route.label, {}, "", kAdvice}, [&] { return exercise_link(route, limits()); });
    }
    return report_;
  }

 private:
  [[nodiscard]] Limits limits() const { return limits_for(total_, left_); }

  /// Returns nothing if `work` fails or the time is up, and then reports `on_failure` with the reason.
  std::optional<nlohmann::json> run_in_child(Finding on_failure,
                                             const std::function<nlohmann::json()>& work) {
    const auto start = std::chrono::steady_clock::now();
    std::optional<nlohmann::json> result;
    try {
      if (left_.count() <= 0) {
        on_failure.advice = "Give more time with --seconds, or fewer GPUs with --gpus.";
        fail(ncclTimeout, "the time is up, and it was not checked");
      }
      result = Child(work).result(limits().check);
    } catch (const std::runtime_error& error) {
      report_.add(
          {{on_failure.check, on_failure.subject, Verdict::kFailure, error.what(), on_failure.advice}});
    }
    left_ -= std::chrono::steady_clock::now() - start;
    return result;
  }

  bool run_check(const Finding& on_failure, const std::function<Findings()>& work) {
    const auto findings = run_in_child(on_failure, work);
    if (findings) report_.add(findings->get<Findings>());
    return findings.has_value();
  }

  std::vector<Device> find_devices(const std::vector<int>& chosen) {
    const Finding none{
        "devices",
        "all",
        {},
        "",
        "Check the driver, the permissions above, --gpus, and the variables that end in _VISIBLE_DEVICES."};
    const auto found = run_in_child(none, [&] {
      std::vector<Device> devices = list_devices();
      for (const int number : chosen) {
        if (std::cmp_greater_equal(number, devices.size()))
          fail(ncclInvalidArgument, "there is no GPU {}", number);
      }
      std::erase_if(devices, [&](const Device& device) {
        return !chosen.empty() && std::ranges::find(chosen, device.number) == chosen.end();
      });
      if (devices.empty()) fail(ncclSystemError, "there is no GPU");
      return devices;
    });
    return found ? found->get<std::vector<Device>>() : std::vector<Device>{};
  }

  Seconds total_;
  Seconds left_;
  Report report_;
};

int run_doctor(int argc, char** argv) {
  CLI::App app("Check that Tutti works on this machine, and say how to mend what does not.", "tutti doctor");
  std::vector<int> gpus;
  double seconds = 600;
  std::string path;
  app.add_option("--gpus", gpus, "Only these, such as 0,2")->delimiter(',')->check(CLI::NonNegativeNumber);
  app.add_option("--seconds", seconds, "The most that it may take; over 600, each check gets longer too")
      ->check(CLI::Range(1e-6, 1e6))
      ->capture_default_str();
  app.add_option("--json", path, "Also write the report to this file");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  std::ofstream file;
  if (!path.empty()) file.open(path);
  if (!file) fail_system("write " + path);
  fmt::print("Tutti " TUTTI_VERSION ", " TUTTI_BACKEND " back end\n");
  CheckRunner runner{Seconds(seconds)};
  const Report& report = runner.run_checks(gpus);
  fmt::print("{}\n", report.summary());
  if (file.is_open() && !(file << report.json() << std::flush)) fail_system("write " + path);
  return report.count(Verdict::kFailure) == 0 ? 0 : 1;
}

}  // namespace
}  // namespace tutti::doctor

int main(int argc, char** argv) {
  try {
    return tutti::doctor::run_doctor(argc, argv);
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "tutti doctor: %s\n", error.what()));
    return 2;
  }
}
