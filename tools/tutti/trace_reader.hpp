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

  /// `merged` may be null. It gets all but the closing bracket.
  explicit TraceReader(std::ostream* merged) : merged_(merged) {}

  /// Throws with the file and the line. A last line that has been cut short is left out, and so is a rank
  /// that has been read before.
  void read(const std::filesystem::path& path);

  [[nodiscard]] const std::map<std::string, Communicator>& communicators() const { return communicators_; }

 private:
  using Json = nlohmann::ordered_json;

  /// A rank of a communicator, as a process of the merged timeline.
  struct Track {
    RankTrace* trace = nullptr;  ///< null if it is left out
    int process = 0;
    std::string title;
    std::pair<int, std::uint64_t> latest{};  ///< collective
  };

  void take(Json event);
  Track open_track(const Json& heading);

  std::ostream* merged_;
  std::map<std::string, Communicator> communicators_;
  std::map<int, Track> tracks_;  ///< of the file being read, by its numbers for them
  int processes_ = 0;
  bool began_ = false;
};

}  // namespace tutti::command
