// Reads timelines (docs/tracing.md), and passes their events on to a merged one.
#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <ostream>
#include <string>

#include "stragglers.hpp"

namespace tutti::command {

class TraceReader {
 public:
  struct Communicator {
    std::string name;
    int ranks = 0;
    std::map<int, RankTrace> traces;  ///< by rank
  };

  /// `merged` may be null. The caller must write the closing bracket of the merged timeline.
  explicit TraceReader(std::ostream* merged) : merged_(merged) {}

  /// Errors name the file and the line. A truncated last line is skipped, and so is a rank
  /// that was read before.
  void read(const std::filesystem::path& path);

  [[nodiscard]] const std::map<std::string, Communicator>& communicators() const { return communicators_; }

 private:
  using Json = nlohmann::ordered_json;

  /// A rank of a communicator, as a process of the merged timeline.
  struct Track {
    RankTrace* trace = nullptr;  ///< null if the rank is skipped
    int process = 0;
    std::string title;
    std::pair<int, std::uint64_t> latest{};  ///< the latest key in RankTrace::waits
  };

  void add_event(Json event);
  Track open_track(const Json& heading);

  std::ostream* merged_;
  std::map<std::string, Communicator> communicators_;
  std::map<int, Track> tracks_;  ///< by pid in the file being read
  int processes_ = 0;
  bool began_ = false;
};

}  // namespace tutti::command
