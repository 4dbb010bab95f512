// The table of settings.

#include <algorithm>
#include <array>

#include "algorithms/variants.hpp"
#include "settings/parsers.hpp"
#include "settings/settings.hpp"

namespace tutti {
namespace {

/// What parse_variants() accepts, as text.
constexpr auto kVariantValues = [] {
  std::array<char, 32 * kMaxVariants> text{};
  auto* end = std::ranges::copy(std::string_view("auto, one-shot, two-shot"), text.data()).out;
  for (const Variant variant : kVariants) {
    end = std::ranges::copy(std::string_view(variant == kVariants.back() ? " or " : ", "), end).out;
    end = std::ranges::copy(name_of(variant), end).out;
  }
  return text;
}();

bool store_text(std::string_view value, std::string& field) {
  field = value;
  return true;
}

constexpr std::array kSettings{
    Setting{"NCCL_CONF_FILE", "a path",
            "Read in place of `~/.rccl.conf` and `~/.nccl.conf`. From the environment only.",
            [](std::string_view, Settings&) { return true; }},
    Setting{"NCCL_DEBUG", "NONE, VERSION, WARN, INFO or TRACE",
            "What to print. WARN: errors and fallbacks. INFO: also each communicator's set-up, and the "
            "variant taken "
            "whenever a call differs from the one before. TRACE: every call. Default: NONE.",
            parse_debug},
    Setting{"NCCL_DEBUG_SUBSYS",
            "a list of INIT, COLL, P2P, ENV, REG, ALL and NCCL's other names, or ^ and such a list",
            "Which INFO and TRACE messages to print, or with ^ to leave out. Default: ALL.",
            parse_subsystems},
    Setting{"NCCL_DEBUG_FILE", "a path",
            "Messages are appended there. `%h` stands for the host and `%p` for the process. Default: "
            "standard output.",
            [](std::string_view value, Settings& settings) { return store_text(value, settings.log.file); }},
    Setting{"NCCL_SOCKET_IFNAME", "a list of name prefixes; with = whole names; with ^ those to avoid",
            "The interface on which ranks listen for each other, and that a fabric over IP uses. Default: "
            "loopback if all ranks are on one machine, or else one that leads to the others.",
            [](std::string_view value, Settings& settings) {
              return store_text(value, settings.network.interfaces);
            }},
    Setting{"NCCL_SOCKET_FAMILY", "AF_INET or AF_INET6",
            "The address family to listen on. Default: AF_INET where there is one.", parse_family},
    Setting{"NCCL_SOCKET_NTHREADS", "a whole number",
            "A GPU rank's proxy threads over TCP, each with its own connections; 8 at most, and the lowest "
            "of all ranks holds. Default: one for each core that a rank has to spare. NCCL counts them for "
            "each connection, so a value that suits it may be too low.",
            parse_proxy_threads},
    Setting{"NCCL_COMM_ID", "HOST:PORT or [IPV6]:PORT",
            "Where rank 0 waits for the others. Every rank may then call `ncclGetUniqueId` itself. Such an "
            "id holds no "
            "secret: whoever reaches the port can join.",
            parse_comm_id},
    Setting{"NCCL_HOSTID", "any text",
            "Ranks whose values differ count as on different hosts, and talk through the fabric.",
            [](std::string_view value, Settings& settings) { return store_text(value, settings.host_id); }},
    Setting{"NCCL_IB_DISABLE", "0 or 1", "1 keeps the fabric off RDMA NICs. Default: 0.", parse_ib_disable},
    Setting{"NCCL_NET", "Socket, IB, or the name of a plug-in",
            "Socket is `NCCL_IB_DISABLE=1`. With any other name, a job across machines warns if it has to "
            "use TCP.",
            parse_net},
    Setting{"NCCL_IB_HCA",
            "a list of NAME or NAME:PORT, where NAME is a prefix; with = whole names; with ^ those to avoid",
            "The RDMA NICs that ranks may use. A value that cannot be read allows none. Default: all.",
            parse_hca},
    Setting{"NCCL_IB_GID_INDEX", "a whole number, or -1",
            "With RoCE, the entry of the NIC's GID table whose IP address is used. The RoCE version is the "
            "NIC's default. Default: -1, which is any.",
            parse_gid_index},
    Setting{"NCCL_IB_TC", "a whole number to 255, or -1",
            "The traffic class. libfabric sets it only on `cxi`; on other RDMA NICs it gives a warning.",
            parse_traffic_class},
    Setting{"NCCL_NET_GDR_LEVEL", "LOC, PIX, PXB, PHB, SYS, or a number from 0 to 4",
            "The farthest that a NIC accesses a GPU's memory; beyond it, and with LOC, data is staged in "
            "host memory. Default: PXB.",
            parse_gdr_level},
    Setting{"NCCL_P2P_DISABLE", "0 or 1",
            "1, on any rank, stages all traffic through shared host memory. Default: 0.",
            parse_disable<&Settings::peer_memory>},
    Setting{"NCCL_P2P_LEVEL", "LOC, NVL, XGMI, NVB, PIX, PXB, PHB, SYS, or a number from 0 to 4",
            "The farthest that a rank uses peer memory; beyond it, and with LOC, it uses shared host memory. "
            "Default: wherever the machine is known to carry it.",
            parse_p2p_level},
    Setting{"NCCL_LOCAL_REGISTER", "0 or 1",
            "0 makes `ncclCommRegister` accept buffers to no effect. Default: 1.",
            parse_enable<&Settings::local_register, parse_nonzero>},
    Setting{"NCCL_GRAPH_REGISTER", "0 or 1",
            "1 lets captured collectives register their buffers for zero copy. Default: 0.",
            parse_enable<&Settings::graph_register, parse_nonzero>},
    Setting{"NCCL_SHM_DISABLE", "0 or 1",
            "1 asks not to stage through shared host memory. Where nothing else connects the ranks it is "
            "used all the same, "
            "with a warning. Default: 0.",
            parse_disable<&Settings::shared_memory>},
    Setting{"NCCL_MIN_NCHANNELS", "a whole number", "The older name of `NCCL_MIN_CTAS`.", parse_min_blocks},
    Setting{"NCCL_MIN_CTAS", "a whole number",
            "Raises the default of `NCCL_MAX_CTAS`; overrides `minCTAs` in the config.", parse_min_blocks},
    Setting{"NCCL_MAX_NCHANNELS", "a whole number from 1", "The older name of `NCCL_MAX_CTAS`.",
            parse_max_channels},
    Setting{
        "NCCL_MAX_CTAS", "a whole number from 1",
        "The most blocks in a kernel; overrides `maxCTAs` in the config. The lowest of all ranks holds, and "
        "never more than 64. Default: 32; 64 on an MI300X or later whose links to the other ranks total "
        "256 GB/s; less on a [shared GPU](api.md#limits).",
        parse_max_blocks},
    Setting{"NCCL_BUFFSIZE", "bytes, such as 262144",
            "The staging memory of each block. Default, and the most: 524288. On a GPU that is up to twice "
            "as high with 16 blocks or fewer, and four times with 8 or fewer. The least: 4096 for each rank.",
            parse_buff_size},
    Setting{"NCCL_COMM_BLOCKING", "0 or 1", "Overrides `blocking` in the config.", parse_blocking},
    Setting{"NCCL_GRAPH_MIXING_SUPPORT", "0 or 1",
            "0 leaves it to the program to order graph launches against a communicator's other work; "
            "overrides `graphUsageMode` in the config. Default: 1.",
            parse_graph_mixing},
    Setting{"NCCL_PROTO", "a list of LL, LL128 and Simple, or ^ and such a list",
            "Simple allows the bulk variants and the ring, and either LL the others. Must be the same on all "
            "ranks.",
            parse_protocols},
    Setting{"NCCL_ALGO",
            "a list of Ring, Tree, CollnetDirect, CollnetChain, NVLS, NVLSTree and PAT, or ^ and such a list",
            "Ring alone forces the ring, and Tree alone the tree or the double tree where ranks span hosts. "
            "Anything else leaves the choice to the planner.",
            parse_nccl_algorithms},
    Setting{"TUTTI_ALGO", kVariantValues.data(),
            "Forces a variant for the collectives that it implements; overrides the two above. Must be the "
            "same on all ranks. "
            "Default: auto.",
            parse_variants},
    Setting{
        "TUTTI_REPRODUCIBLE", "0 or 1",
        "1 gives reductions across hosts the bits that they have on one: a sum in rank order, rounded once. "
        "It connects every two ranks. Must be the same on all ranks. Default: 0.",
        parse_reproducible},
    Setting{"TUTTI_TIMEOUT", "seconds, such as 30 or 0.5",
            "How long to wait for a peer, during init or in a kernel, before failing with `ncclTimeout`. "
            "Default: 0, which is no limit.",
            parse_time<&Settings::timeout>},
    Setting{"TUTTI_WARN_TIME", "seconds, such as 30 or 0.5",
            "How long to wait for a peer before a warning says who waits for whom. 0 is never. Default: 60.",
            parse_time<&Settings::warning_time>},
    Setting{"TUTTI_FAILED_REPLAY_TIME", "seconds, such as 30 or 0.5",
            "How long a process may replay graphs whose calls fail, without collecting the error, before it "
            "is ended. 0 is no limit. Default: 3.",
            parse_time<&Settings::failed_replay_time>},
    Setting{
        "TUTTI_HOST_TIMEOUT", "whole seconds from 2 to 86400",
        "How long a peer's host may be unreachable before calls fail with `ncclRemoteError`. Default: 30.",
        parse_host_timeout},
    Setting{"RCCL_STACK_SIZE_OVERRIDE", "bytes", "As `TUTTI_STACK_LIMIT` with a number. 0 counts as unset.",
            parse_stack_override},
    Setting{"NCCL_SET_STACK_SIZE", "0 or 1",
            "0 is `TUTTI_STACK_LIMIT=off`. 1 is `fit`, unless the setting above gives a number.",
            parse_set_stack},
    Setting{"TUTTI_STACK_LIMIT", "auto, fit, off or bytes",
            "What init does to the device's stack limit; overrides the two above. auto raises it if Tutti "
            "needs more, fit also lowers it to the cliff, and off leaves it. Default: auto.",
            parse_stack_limit},
    Setting{"TUTTI_FUSION", "0 or 1", "0 gives each small collective of a group its own launch. Default: 1.",
            parse_enable<&Settings::fuses>},
    Setting{"TUTTI_BATCH", "auto, graph or plain",
            "How batches are launched. Default: auto, which times both ways and takes the faster.",
            parse_batch_path},
    Setting{"TUTTI_BATCH_CACHE", "a whole number from 1 to 1024",
            "The most graphs that a batch keeps, one for each set of buffers. Default: 8.",
            parse_batch_cache},
    Setting{
        "TUTTI_TUNING_FILE", "a path",
        "A file from `tutti tune`, whose rules go before the planner's choice. Must have the same rules on "
        "all ranks.",
        [](std::string_view value, Settings& settings) { return store_text(value, settings.tuning_file); }},
    Setting{
        "TUTTI_TRACE", "a path",
        "A folder, made if need be, in which each rank of each communicator writes a timeline.",
        [](std::string_view value, Settings& settings) { return store_text(value, settings.trace_folder); }},
    Setting{
        "TUTTI_TOPOLOGY_FILE", "a path",
        "An hwloc XML export that `tutti topo` and `tutti plan` take in place of this machine. Communicators "
        "do not read it.",
        [](std::string_view value, Settings& settings) { return store_text(value, settings.topology_file); }},
    Setting{"TUTTI_LIBRARY", "a path",
            "The `libtutti.so` that the Python package loads in place of its own. From the environment only.",
            [](std::string_view, Settings&) { return true; }},
    Setting{"TUTTI_PLUGIN", "0 or 1",
            "1 turns on the plug-ins for vLLM and SGLang. From the environment only. Default: 0.",
            [](std::string_view value, Settings&) { return parse_switch(value).has_value(); }},
    Setting{"TUTTI_PLUGIN_BITS", "8, 4 or 0",
            "The plug-ins quantize large all-reduces to this many bits. From the environment only. Default: "
            "0, which quantizes none.",
            [](std::string_view value, Settings&) { return value == "8" || value == "4" || value == "0"; }},
    Setting{
        "TUTTI_PLUGIN_BITS_FROM", "bytes, such as 262144",
        "The smallest all-reduce that the plug-ins quantize. From the environment only. Default: 1048576.",
        [](std::string_view value, Settings&) {
          return value.find_first_not_of("0123456789") == std::string_view::npos;
        }},
};

}  // namespace

std::span<const Setting> all_settings() { return kSettings; }

}  // namespace tutti
