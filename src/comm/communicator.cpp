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

constexpr std::array<std::string_view, 4> kStageNames{"active", "suspended", "finalized", "revoked"};

std::string_view name_of(Communicator::Stage stage) {
  return kStageNames.at(static_cast<std::size_t>(stage));
}

std::string label_of(const Application& application) {
  const std::string& name = application.config.name;
  const std::string number =
      fmt::format("{:08x}", static_cast<std::uint32_t>(application.invitation.meeting));
  return fmt::format("communicator {}, rank {} of {}", name.empty() ? number : name, application.rank,
                     application.ranks);
}

bootstrap::Patience patience_of(const Application& application, const std::stop_token& stop = {}) {
  const Settings& settings = application.settings;
  return {settings.timeout,     stop, application.check, settings.network.host_timeout, settings.warning_time,
          label_of(application)};
}

/// Any thread may drop the last reference, and its own device may be one that the rank must not touch.
void delete_on_its_device(Communicator* communicator) {
  std::optional<backend::DeviceScope> scope;
  try {
    scope.emplace(communicator->device());
  } catch (const Error& error) {
    write_log(LogLevel::kWarn, Topic::kInit, error.what());
  }
  delete communicator;
}

}  // namespace

std::shared_ptr<Communicator> Communicator::join(const Application& application,
                                                 const std::stop_token& stop) {
  const Settings& settings = application.settings;
  bootstrap::Session session(application.invitation, application.rank, application.ranks,
                             patience_of(application, stop));
  try {
    if (!settings.errors.empty()) throw Error(ncclInvalidArgument, settings.errors.front());
    const backend::DeviceScope scope(application.device);
    return {new Communicator(application, session), delete_on_its_device};
  } catch (...) {
    const Error error = Error::current();
    session.abandon(error);
    fail(error.code(), "{}: {}", label_of(application), error.what());
  }
}

Communicator::Communicator(const Application& application, bootstrap::Session& session)
    : application_(application), label_(label_of(application)) {
  const Settings& settings = application.settings;
  const backend::DeviceInfo own_device = prepare_device(settings.stack, label_);
  const Tuning tuning = settings.tuning_file.empty() ? Tuning{} : read_tuning(settings.tuning_file);
  const auto imports = std::make_shared<Imports>(device());
  Network network = settings.network;
  network.spans_machines = network.spans_machines || !application.invitation.address.is_loopback();
  grapevine_ =
      std::make_shared<bootstrap::Grapevine>(session.rank(), session.ranks(), settings.network.host_timeout);
  venue_ = std::make_unique<bootstrap::Venue>(
      bootstrap::Venue::Door{address_towards(network, session.agree_on_address()), network.host_timeout},
      [this, imports](auto request) {
        return is_inquiry(request) ? logbook_.answer() : imports->serve(request);
      },
      [this](bootstrap::Connection connection, int peer) { grapevine_->adopt(std::move(connection), peer); });
  const Member self = describe_self(application, own_device, venue_->invitation(), tuning.hash());
  session.relay_through(*venue_);
  company_ =
      Company(session.all_gather(self), session.rank(), patience_of(application), grapevine_, venue_.get());

  const std::span<const Member> members = company_.members();
  has_sibling_on_device_ = shares_device_in_process(members, self);
  fp8_encodings_differ_ = std::ranges::any_of(
      members, [&](const Member& member) { return member.device.fnuz != self.device.fnuz; });
  resources_ = connect_ranks(session, members, settings);
  resources_->imports = imports;
  registry_ = std::make_unique<Registry>(company_, *resources_, label_);
  apply_tuning(tuning, members, resources_->machine, label_);
  launcher_ = std::make_unique<Launcher>(
      Launcher::Options{.device = device(),
                        .label = label_,
                        .surroundings = {outnumber_cores(members, self), &resources_->courier},
                        .shares_device = shares_gpu_in_process(),
                        .fuses = settings.fuses,
                        .mixes_graphs = settings.graph_mixing.value_or(application.config.graph_mixing)},
      *resources_, *registry_, logbook_, start_trace(application, company_, *resources_));
  // Nobody goes on before all have mapped every window. Twice: a rank that times out in the first
  // exchange may free its window although the others pass. By the second, its siblings hold it too.
  session.barrier();
  vigil_ = std::make_unique<Vigil>(company_, *grapevine_, logbook_, *endpoint().status, application_.settings,
                                   label_);
  session.barrier();

  const std::string& fallback = resources_->peer_access.reason();
  if (rank() == 0) {
    log(LogLevel::kVersion, Topic::kInit, "version " TUTTI_VERSION ", " TUTTI_BACKEND " back end");
    if (resources_->hosts_merged)
      log(LogLevel::kWarn, Topic::kInit,
          "a rank cannot load libfabric, so NCCL_HOSTID only turns peer memory off");
    if (!fallback.empty())
      log(LogLevel::kWarn, Topic::kInit,
          "staging through host memory, since peer memory failed on " + fallback);
  }
  if (!settings.shared_memory && !resources_->peer_access.allows_all()) {
    complain(
        "NCCL_SHM_DISABLE is set, but only shared memory connects the ranks; it uses no space in /dev/shm");
  }
  const Geometry& geometry = machine().window();
  log(LogLevel::kInfo, Topic::kInit,
      fmt::format("device {}, {}; {}; {} channels; window of {} KiB; listening on {}", device(),
                  self.device.name.data(), resources_->transport, geometry.channels(),
                  geometry.window_bytes() / kKiB, self.venue.address.text()));
  resources_->fabric_alarm.connect([this](const Error& error) { fail_with(error); });
}

Communicator::~Communicator() {
  launcher_.reset();  // until its kernels have ended, they must hear of a failure on the fabric
  deliver();
  resources_->fabric_alarm.connect({});
}

/// Before the peers hear that this rank has left: a proxy may still hold what its kernels have sent.
void Communicator::deliver() {
  if (resources_->proxy) resources_->proxy->deliver();
}

void Communicator::check_encoding(const Collective& call) const {
  if (fp8_encodings_differ_ && reduces(call.kind) && kDataTypes.at(call.type).element == Element::kFp8) {
    fail(ncclInvalidUsage,
         "the ranks' GPUs use different fp8 encodings (OCP and FNUZ); reduce in a wider type");
  }
}

void Communicator::revoke() {
  stage_ = Stage::kRevoked;
  vigil_->revoke();
}

/// It stays revoked if another thread has got there first.
void Communicator::change_stage(Stage from, Stage to) { stage_.compare_exchange_strong(from, to); }

void Communicator::finalize() {
  const Stage stage = stage_;
  if (stage == Stage::kFinalized || stage == Stage::kRevoked) {
    fail(ncclInvalidArgument, "{} has been {} already", label_, name_of(stage));
  }
  change_stage(stage, Stage::kFinalized);
  launcher_->drain();
  deliver();
  vigil_->leave("has finalized its communicator");
  throw_uncollected_failure();
}

/// If `change` fails here, it fails on all ranks.
void Communicator::meet_for(std::string_view function, const std::stop_token& stop,
                            const std::function<void(bootstrap::Session&)>& change) {
  bootstrap::Session session = company_.meet(function, stop);
  try {
    const backend::DeviceScope scope(device());
    change(session);
    session.barrier();
  } catch (const Error& error) {
    session.abandon(error);
    throw;
  }
}

void Communicator::suspend(const std::stop_token& stop) {
  meet_for("ncclCommSuspend", stop, [this](bootstrap::Session&) {
    throw_if_stopped();
    launcher_->drain();
  });
  change_stage(Stage::kActive, Stage::kSuspended);
  disconnect_ranks(*resources_);  // all ranks have drained, so none writes to it any more
  vigil_->start_afresh();
  logbook_.start_afresh();
}

void Communicator::resume(const std::stop_token& stop) {
  meet_for("ncclCommResume", stop, [this](bootstrap::Session& session) {
    if (stage_ != Stage::kSuspended) fail(ncclInvalidUsage, "{} is not suspended", label_);
    reconnect_ranks(*resources_, session, company_.members());
  });
  change_stage(Stage::kSuspended, Stage::kActive);
}

std::optional<Error> Communicator::failure() const {
  const std::optional<Error> error = vigil_->failure();
  if (!error || stage_ == Stage::kRevoked) return std::nullopt;
  vigil_->mark_collected();
  return Error(error->code(), label_ + ": " + error->what());
}

void Communicator::throw_uncollected_failure() const {
  if (!vigil_->has_uncollected_failure()) return;
  if (const std::optional<Error> error = failure()) throw Error(*error);
}

void Communicator::throw_if_stopped() const {
  if (const std::optional<Error> error = failure()) throw Error(*error);
  if (const Stage stage = stage_; stage != Stage::kActive)
    fail(ncclInvalidUsage, "{} is {}", label_, name_of(stage));
}

std::map<std::string, std::string> Communicator::describe() const {
  const std::optional<Error> error = failure();
  const std::uint64_t latest = launcher_->latest();
  const auto text_or_null = [](const std::string& text) { return text.empty() ? "null" : json_string(text); };
  return {{"commHash", json_string(fmt::format("{:x}", job()))},
          {"commName", json_string(application_.config.name)},
          {"rank", std::to_string(rank())},
          {"nRanks", std::to_string(ranks())},
          {"cudaDev", std::to_string(device())},
          {"state", json_string(name_of(stage()))},
          {"error", error ? json_string(error->what()) : "null"},
          {"transport", json_string(resources_->transport)},
          {"fallback", text_or_null(resources_->peer_access.reason())},
          {"zeroCopyProblem", text_or_null(resources_->zero_copy.problem)},
          {"deviceName", json_string(company_.member(rank()).device.name.data())},
          {"medium", json_string(name_of(machine().medium))},
          {"lanes", std::to_string(machine().lanes)},
          {"channels", std::to_string(machine().geometry.channels())},
          {"hosts", std::to_string(machine().placement.hosts())},
          {"connections", std::to_string(resources_->connections)},
          {"registrations", std::to_string(registry_->size())},
          {"latestCollective", latest != 0 ? json_string(describe_signature(latest)) : "null"},
          {"recentCalls", dump_recent_calls(company_, logbook_)}};
}

void Communicator::log(LogLevel level, Topic topic, std::string_view message) const {
  write_log(level, topic, fmt::format("{}: {}", label_, message));
}

}  // namespace tutti
