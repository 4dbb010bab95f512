#include "doctor/exactness.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "doctor/trials.hpp"

namespace tutti::doctor {
namespace {

struct Outcome {
  Verdict verdict = Verdict::kOk;
  std::string detail{};
};

class TrialRunner {
 public:
  explicit TrialRunner(RankGroup& group) : group_(&group) {
    for (const Rank& rank : group.ranks()) {
      harness::use_device(rank.device());
      plain_.push_back(harness::allocate(Workspace::kBytes));
      shareable_.push_back(harness::allocate_shareable(Workspace::kBytes));
    }
  }
  TrialRunner(const TrialRunner&) = delete;
  TrialRunner& operator=(const TrialRunner&) = delete;
  ~TrialRunner() { group_->leave(); }  // the communicators must not outlive the buffers

  Outcome run(const Trial& trial) {
    if (timed_out_) return {Verdict::kSkipped, "it was not tried after a timeout"};  // it would time out too
    try {
      group_->join(trial.setup);
      Workspaces workspaces(*group_, trial.name == kZeroCopy || trial.name == kPut ? shareable_ : plain_,
                            ++seed_);
      trial.run(workspaces, trial.calls);
      workspaces.throw_if_wrong();
      return {};
    } catch (const Unavailable& reason) {
      return {Verdict::kSkipped, reason.what()};
    } catch (const std::runtime_error& error) {
      group_->leave();
      timed_out_ = std::string_view(error.what()).find("TUTTI_TIMEOUT") != std::string_view::npos;
      return {Verdict::kFailure, error.what()};
    }
  }

 private:
  RankGroup* group_;
  std::vector<harness::Buffer> plain_;
  std::vector<harness::Buffer> shareable_;
  std::uint64_t seed_ = 0;
  bool timed_out_ = false;
};

/// Records `outcome` under the trial's name in Finding::figures. Only the first failure per name is detailed.
void add_figure(Finding& finding, const Trial& trial, const Outcome& outcome) {
  const std::string name(trial.name);
  if (!finding.figures.value(name, true)) return;
  finding.figures[name] = outcome.verdict == Verdict::kOk;
  if (outcome.verdict == Verdict::kOk) return;
  if (outcome.verdict == Verdict::kSkipped) {
    if (finding.verdict == Verdict::kOk)
      std::tie(finding.verdict, finding.detail) = std::tie(outcome.verdict, outcome.detail);
    return;
  }
  const bool first = std::exchange(finding.verdict, Verdict::kFailure) != Verdict::kFailure;
  const bool forced = trial.setup.variant != trial.name && trial.setup != Setup{};
  finding.detail = fmt::format("{}{}{}: {}", first ? "" : finding.detail + "; ", name,
                               forced ? fmt::format(" in {}", trial.setup.variant) : "", outcome.detail);
}

}  // namespace

Findings check_exactness(RankGroup& group, const std::string& subject, const std::string& advice) {
  Findings findings{
      {"exactness", subject, Verdict::kOk,
       "every variant, type and feature that was tried gives right results"},
      {std::string(kZeroCopy), subject, Verdict::kOk, "collectives on registered buffers give exact results"},
      {std::string(kPut), subject, Verdict::kOk, "puts have arrived whole when their signals have"},
      {std::string(kReplay), subject, Verdict::kOk, "a graph of calls gives exact results in each replay"}};
  TrialRunner runner(group);
  for (const Trial& trial : list_trials()) {
    const Outcome outcome = runner.run(trial);
    const auto own = std::ranges::find(findings, trial.name, &Finding::check);
    if (own == findings.end()) {
      add_figure(findings.front(), trial, outcome);
    } else if (outcome.verdict != Verdict::kOk) {
      own->verdict = outcome.verdict;
      own->detail = outcome.detail;
    }
  }
  for (Finding& finding : findings) {
    if (finding.verdict == Verdict::kFailure) finding.advice = advice;
  }
  return findings;
}

}  // namespace tutti::doctor
