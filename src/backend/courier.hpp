// How a CPU that runs a kernel lends the proxy a hand. It may have no other core to leave the work to.
#pragma once

#include <cstddef>

namespace tutti::backend {

class Courier {
 public:
  Courier() = default;
  Courier(const Courier&) = delete;
  Courier& operator=(const Courier&) = delete;
  virtual ~Courier() = default;

  /// Does what can be done at once.
  virtual void step() = 0;
  /// If it agrees, the next piece in `outbox` is sent from `data`, which must stay as it is while
  /// is_lending().
  virtual bool lend(std::byte* outbox, const std::byte* data) = 0;
  virtual bool is_lending() = 0;
  /// Sees off what a kernel has sent, unless that takes long.
  virtual void finish() = 0;
};

/// What a kernel on a CPU must know of the machine that it runs on.
struct Surroundings {
  bool crowded = false;  ///< more ranks than cores: it must give way to others while it waits
  Courier* courier = nullptr;
};

}  // namespace tutti::backend
