// Namespaces of a test's own. They belong to the calling thread, and to the threads that it then starts.
#pragma once

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <future>
#include <system_error>

namespace tutti::test {

/// Runs `body` on a thread with new namespaces. False if this user may not make them.
template <class Body>
bool in_namespaces(int kinds, Body body) {
  const auto run = [&] {
    if (unshare(kinds) != 0) {
      if (errno == EPERM || errno == EACCES || errno == ENOSPC) return false;
      throw std::system_error(errno, std::generic_category(), "unshare");
    }
    body();
    return true;
  };
  return std::async(std::launch::async, run).get();
}

/// Only for a network namespace that the test has made.
inline bool switch_loopback(bool up) {
  ifreq request{.ifr_ifrn = {"lo"}};
  request.ifr_flags = static_cast<short>(up ? IFF_UP : 0);
  const int control = socket(AF_INET, SOCK_DGRAM, 0);
  const bool done = ioctl(control, SIOCSIFFLAGS, &request) == 0;
  close(control);
  return done;
}

}  // namespace tutti::test
