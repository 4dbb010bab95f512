#include "comm/communicator.hpp"

#include <tutti/config.h>

#include <algorithm>

#include "comm/init_steps.hpp"
#include "health/diagnosis.hpp"
#include "plan/signature.hpp"
#include "support/math.hpp"
#include "support/text.hpp"

namespace tutti {
namespace {

constexpr std::array<std::string_view, 4> kStateNames{"active", "suspended", "finalized", "revoked"};

std::string_view name_of(Communicator::State state) {
  return kStateNames.at(static_cast<std::size_t>(state));
}

std::string label_of(const InitArgs& init_args) {
  const std::string& name = init_args.config.name;
  const std::string number = fmt::format("{:08x}", static_cast<std::uint32_t>(init_args.handle.exchange_id));
  return fmt::format("communicator {}, rank {} of {}", name.empty() ? number : name, init_args.rank,
                     init_args.ranks);
}

bootstrap::WaitLimits wait_limits_of(const InitArgs& init_args, const std::stop_token& stop = {}) {
  const Settings& settings = init_args.settings;
  return {settings.timeout,   stop, init_args.check, settings.network.host_timeout, settings.warning_time,
          label_of(init_args)};
}

/// Any thread may drop the last reference, and this rank must not touch that thread's current device.
void delete_on_its_device(Communicator* communicator) {
  std::optional<backend::DeviceScope> scope;
  try {
    scope.emplace(communicator->device());
  } catch (const Error& error) {
    write_log(LogLevel::kWarn, LogSubsystem::kInit, error.what());
  }
  delete communicator;
}

}  // namespace

std::shared_ptr<Communicator> Communicator::join(const InitArgs& init_args, const std::stop_token& stop) {
  const Settings& settings = init_args.settings;
  bootstrap::Session session(init_args.handle, init_args.rank, init_args.ranks,
                             wait_limits_of(init_args, stop));
  try {
    if (!settings.errors.empty()) throw Error(ncclInvalidArgument, settings.errors.front());
    const backend::DeviceScope scope(init_args.device);
    return {new Communicator(init_args, session), delete_on_its_device};
  } catch (...) {
    const Error error = Error::current();
    session.report_failure(error);
    fail(error.code(), "{}: {}", label_of(init_args), error.what());
  }
}

Communicator::Communicator(const InitArgs& init_args, bootstrap::Session& session)
    : init_args_(init_args), label_(label_of(init_args)) {
  const Settings& settings = init_args.settings;
  const backend::DeviceInfo own_device = prepare_device(settings.stack, label_);
  const Tuning tuning = settings.tuning_file.empty() ? Tuning{} : read_tuning(settings.tuning_file);
  const auto imports = std::make_shared<Imports>(device());
  listener_ = std::make_unique<bootstrap::Listener>(
      bootstrap::Listener::Options{session.agree_on_address(settings.network), settings.network.host_timeout},
      [this, imports](auto request) {
        return is_flight_record_query(request) ? flight_recorder_.answer() : imports->serve(request);
      });
  gossip_ = std::make_shared<bootstrap::Gossip>(*listener_, session.rank(), session.ranks());
  PeerInfo self = describe_self(init_args, own_device, listener_->handle(), tuning.hash());
  if (session.ranks() > 1)
    self.earlier_communicators = device_use_.emplace(device(), init_args.handle.exchange_id).earlier();
  session.forward_through(*listener_);
  peer_table_ = PeerTable(session.all_gather(self), session.rank(), wait_limits_of(init_args), gossip_,
                          listener_.get());

  const std::span<const PeerInfo> infos = peer_table_.infos();
  has_process_peer_on_device_ = shares_device_in_process(infos, self);
  fp8_encodings_differ_ =
      std::ranges::any_of(infos, [&](const PeerInfo& info) { return info.device.fnuz != self.device.fnuz; });
  if (device_use_) device_use_.emplace(device(), comm_hash());  // ids from NCCL_COMM_ID are all alike
  if (own_device.processor == backend::Processor::kGpu &&
      std::ranges::count(infos, self.process, &PeerInfo::process) > 1)
    release_pause_.emplace();
  background_release::resume();  // now that all ranks are here, and before this one allocates
  resources_ = connect_ranks(session, infos, settings);
  resources_->imports = imports;
  registry_ = std::make_unique<Registry>(peer_table_, *resources_, label_);
  apply_tuning(tuning, infos, resources_->machine, label_);
  launcher_ = std::make_unique<Launcher>(
      Launcher::Options{.device = device(),
                        .label = label_,
                        .environment = {outnumber_cores(infos, self), &resources_->proxy_hooks},
                        .shares_device = shares_gpu_in_process(),
                        .fuses = settings.fuses,
                        .mixes_graphs = settings.graph_mixing.value_or(init_args.config.graph_mixing),
                        .registers_graphs = settings.graph_register},
      *resources_, *registry_, flight_recorder_, start_trace(init_args, peer_table_, *resources_));
  // No rank continues until all have mapped every staging buffer. That takes two barriers: a rank that times
  // out in the first may free its staging buffer although other ranks pass. By the second barrier, the other
  // ranks in its process keep that buffer alive too.
  session.barrier();
  watchdog_ = std::make_unique<Watchdog>(peer_table_, *listener_, *gossip_, flight_recorder_,
                                         *device_comm().status, init_args_.settings, label_);
  session.barrier();

  const std::string& fallback = resources_->peer_access.reason();
  if (rank() == 0) {
    log(LogLevel::kVersion, LogSubsystem::kInit, "version " TUTTI_VERSION ", " TUTTI_BACKEND " back end");
    if (resources_->hosts_merged)
      log(LogLevel::kWarn, LogSubsystem::kInit,
          "a rank cannot load libfabric, so NCCL_HOSTID only turns peer memory off");
    if (!fallback.empty())
      log(LogLevel::kWarn, LogSubsystem::kInit,
          "staging through host memory, since peer memory failed on " + fallback);
  }
  if (!settings.shared_memory && !resources_->peer_access.allows_all()) {
    warn_once(
        "NCCL_SHM_DISABLE is set, but only shared memory connects the ranks; it uses no space in /dev/shm");
  }
  const StagingLayout& layout = machine().neighbour_layout();
  log(LogLevel::kInfo, LogSubsystem::kInit,
      fmt::format("device {}, {}; {}; {} channels; staging of {} KiB; listening on {}", device(),
                  self.device.name.data(), resources_->transport, layout.channels(),
                  layout.staging_bytes() / kKiB, self.listener.address.text()));
  resources_->fabric_errors.connect([this](const Error& error) { fail_with(error); });
}

Communicator::~Communicator() {
  release_pause_.reset();
  launcher_.reset();  // before the proxy: running kernels must still be stopped by a fabric failure
  device_use_.reset();
  finish_sends_and_close();
  resources_->fabric_errors.connect({});
}

void Communicator::finish_sends_and_close() {
  if (!resources_->proxy) return;
  resources_->proxy->finish_sends_and_close([this](int peer) { return watchdog_->has_left(peer); },
                                            init_args_.settings.timeout);
}

void Communicator::check_encoding(const Collective& call) const {
  if (fp8_encodings_differ_ && reduces(call.kind) && kDataTypes.at(call.type).element == Element::kFp8) {
    fail(ncclInvalidUsage,
         "the ranks' GPUs use different fp8 encodings (OCP and FNUZ); reduce in a wider type");
  }
}

void Communicator::revoke() {
  state_ = State::kRevoked;
  watchdog_->revoke();
}

void Communicator::change_state(State from, State to) { state_.compare_exchange_strong(from, to); }

void Communicator::finalize() {
  const State state = state_;
  if (state == State::kFinalized || state == State::kRevoked) {
    fail(ncclInvalidArgument, "{} has been {} already", label_, name_of(state));
  }
  change_state(state, State::kFinalized);
  launcher_->drain();
  finish_sends_and_close();
  watchdog_->leave("has finalized its communicator");
  throw_uncollected_failure();
}

void Communicator::run_on_all_ranks(std::string_view function, const std::stop_token& stop,
                                    const std::function<void(bootstrap::Session&)>& change) {
  bootstrap::Session session = peer_table_.join_exchange(function, stop);
  try {
    const backend::DeviceScope scope(device());
    change(session);
    session.barrier();
  } catch (const Error& error) {
    session.report_failure(error);
    throw;
  }
}

void Communicator::suspend(const std::stop_token& stop) {
  run_on_all_ranks("ncclCommSuspend", stop, [this](bootstrap::Session&) {
    throw_if_stopped();
    launcher_->drain();
  });
  change_state(State::kActive, State::kSuspended);
  disconnect_ranks(*resources_);  // all ranks have drained, so none writes to this rank's staging
  watchdog_->reset_call_numbers();
  flight_recorder_.reset_call_numbers();
}

void Communicator::resume(const std::stop_token& stop) {
  run_on_all_ranks("ncclCommResume", stop, [this](bootstrap::Session& session) {
    if (state_ != State::kSuspended) fail(ncclInvalidUsage, "{} is not suspended", label_);
    reconnect_ranks(*resources_, session, peer_table_.infos());
  });
  change_state(State::kSuspended, State::kActive);
}

std::optional<Error> Communicator::collect_failure() const {
  const std::optional<Error> error = watchdog_->failure();
  if (!error || state_ == State::kRevoked) return std::nullopt;
  watchdog_->mark_collected();
  return Error(error->code(), label_ + ": " + error->what());
}

void Communicator::throw_uncollected_failure() const {
  if (!watchdog_->has_uncollected_failure()) return;
  if (const std::optional<Error> error = collect_failure()) throw Error(*error);
}

void Communicator::throw_if_stopped() const {
  if (const std::optional<Error> error = collect_failure()) throw Error(*error);
  if (const State state = state_; state != State::kActive)
    fail(ncclInvalidUsage, "{} is {}", label_, name_of(state));
}

std::map<std::string, std::string> Communicator::describe() const {
  const std::optional<Error> error = collect_failure();
  const std::uint64_t latest = launcher_->latest_signature();
  const auto text_or_null = [](const std::string& text) { return text.empty() ? "null" : json_string(text); };
  return {{"commHash", json_string(fmt::format("{:x}", comm_hash()))},
          {"commName", json_string(init_args_.config.name)},
          {"rank", std::to_string(rank())},
          {"nRanks", std::to_string(ranks())},
          {"cudaDev", std::to_string(device())},
          {"state", json_string(name_of(state()))},
          {"error", error ? json_string(error->what()) : "null"},
          {"transport", json_string(resources_->transport)},
          {"fallback", text_or_null(resources_->peer_access.reason())},
          {"zeroCopyProblem", text_or_null(resources_->zero_copy.problem)},
          {"deviceName", json_string(peer_table_.info(rank()).device.name.data())},
          // The format's keys: "medium" is the interconnect, and "lanes" the threads of a block.
          {"medium", json_string(name_of(machine().interconnect))},
          {"lanes", std::to_string(machine().max_block_threads)},
          {"channels", std::to_string(machine().neighbour_layout().channels())},
          {"hosts", std::to_string(machine().placement.hosts())},
          {"rails", std::to_string(machine().placement.min_local_ranks())},
          {"network", machine().fabric ? json_string(name_of(machine().fabric->network)) : "null"},
          {"connections", std::to_string(resources_->connections)},
          {"registrations", std::to_string(registry_->size())},
          {"graphRegistrations", std::to_string(launcher_->graph_registrations())},
          {"latestCollective", latest != 0 ? json_string(describe_signature(latest)) : "null"},
          {"recentCalls", dump_recent_calls(peer_table_, flight_recorder_)}};
}

void Communicator::log(LogLevel level, LogSubsystem subsystem, std::string_view message) const {
  write_log(level, subsystem, fmt::format("{}: {}", label_, message));
}

}  // namespace tutti
