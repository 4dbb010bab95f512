#include "support/process.hpp"

#include <linux/magic.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <functional>

#include "support/error.hpp"

namespace tutti {

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

std::uint64_t machine_identity() {
  std::string boot;
  std::ifstream file("/proc/sys/kernel/random/boot_id");
  if (!(file >> boot) && (errno == EMFILE || errno == ENFILE)) fail_system("read the machine's boot id");
  return std::hash<std::string>{}(boot.empty() ? host_name() : boot);
}

std::uint32_t namespace_identity(std::string_view kind) {
  const std::string path = fmt::format("/proc/thread-self/ns/{}", kind);
  struct statfs file_system{};
  struct stat file{};
  // Only the inodes of nsfs identify namespaces. A sandbox may imitate these files with others.
  const bool known = statfs(path.c_str(), &file_system) == 0 && file_system.f_type == NSFS_MAGIC &&
                     stat(path.c_str(), &file) == 0;
  return known ? static_cast<std::uint32_t>(file.st_ino) : 1;
}

std::uint64_t process_identity() {
  static const std::uint64_t image = random_word();
  return image + static_cast<std::uint64_t>(getpid());  // a forked child inherits `image`
}

void lift_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);  // on failure, running out of descriptors is reported later
}

std::uint64_t random_word() {
  std::uint64_t word = 0;
  if (getentropy(&word, sizeof word) != 0) fail_system("get random bytes");
  return word;
}

}  // namespace tutti
