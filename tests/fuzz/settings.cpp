// Fuzzes the configuration file, and through it the value of every setting.

#include "settings/settings.hpp"

#include <fmt/core.h>

#include "target.hpp"

namespace tutti::fuzz {

std::vector<std::string> seeds() {
  std::vector<std::string> files{
      "\xef\xbb\xbf# a comment\r\nexport NCCL_DEBUG=\"INFO\" # another\r\nNCCL_COMM_ID=[::1]:29500\r\n",
      "NCCL_PROTO=^LL128;allreduce:Simple\nNCCL_ALGO=Ring\nTUTTI_ALGO=two-shot\nTUTTI_TIMEOUT=0.5\nTUTTI_"
      "TIMOUT=1\n",
      "NCCL_DEBUG_SUBSYS=^INIT,COLL\nNCCL_BUFFSIZE=65536\nTUTTI_STACK_LIMIT=fit\nNCCL_P2P_DISABLE=yes\n"};
  for (const Setting& setting : all_settings()) files.push_back(fmt::format("{}=\n", setting.name));
  return files;
}

bool parse(std::string_view input) {
  Sources sources;
  read_configuration(std::string(input), "file", sources);
  const Settings settings = read_settings(sources);
  if (!settings.errors.empty()) return false;
  require(!settings.timeout || settings.timeout->count() > 0, "a timeout of no time");
  require(settings.max_blocks != 0U && settings.buff_size != 0U && settings.batch_cache != 0, "a limit of 0");
  return true;
}

}  // namespace tutti::fuzz
