// When a background release may free.

#include "backend/background_release.hpp"

#include <gtest/gtest.h>

#include <future>
#include <optional>

namespace tutti::background_release {
namespace {

/// A release that outlasts its call, and only then comes to a free.
class LateRelease : public ::testing::Test {
 protected:
  LateRelease() {
    std::promise<void> unblock;
    const auto freed = std::make_shared<std::promise<void>>();
    freed_ = freed->get_future();
    const auto release = [blocked = unblock.get_future().share(), freed](void*) {
      blocked.wait();
      wait_while_paused();
      freed->set_value();
    };
    run({nullptr, release}, 0, Clock::now());
    unblock.set_value();
  }

  bool frees_within(std::chrono::milliseconds time) {
    return freed_.wait_for(time) == std::future_status::ready;
  }
  void end_pause() { pause_.reset(); }

 private:
  std::optional<Pause> pause_{std::in_place};
  std::future<void> freed_;
};

TEST_F(LateRelease, WaitsForTheEndOfThePause) {
  EXPECT_FALSE(frees_within(std::chrono::milliseconds(200)));
  end_pause();
  EXPECT_TRUE(frees_within(std::chrono::seconds(30)));
}

TEST_F(LateRelease, GoesOnDuringALaterCall) {
  run(nullptr, 0, Clock::now() + std::chrono::seconds(30));
  EXPECT_TRUE(frees_within({}));
}

}  // namespace
}  // namespace tutti::background_release
