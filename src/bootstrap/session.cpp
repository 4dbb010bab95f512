#include "bootstrap/session.hpp"

#include <algorithm>
#include <thread>

#include "bootstrap/rendezvous.hpp"
#include "support/process.hpp"

namespace tutti::bootstrap {
namespace {

constexpr std::chrono::milliseconds kGlance{20};

[[noreturn]] void fail_deserted() {
  fail(ncclRemoteError,
       "nobody answers where the ranks were to meet: the unique id has been used already, another rank has "
       "failed, or the rank that was to receive them has ended or runs an older Tutti");
}

}  // namespace

Invitation read_invitation(const ncclUniqueId& id) {
  Invitation invitation;
  std::memcpy(static_cast<void*>(&invitation), &id, sizeof invitation);
  if (invitation.magic != Invitation::kMagic) {
    fail(ncclInvalidArgument,
         "the unique id did not come from Tutti's ncclGetUniqueId; pass all {} bytes of one", sizeof id);
  }
  if (invitation.version != kProtocolVersion) {
    fail(ncclInvalidUsage,
         "the unique id is of protocol {}, this library of {}; use one Tutti version on all ranks",
         invitation.version, kProtocolVersion);
  }
  if (invitation.fixed == 0 && invitation.host != host_identity()) {
    fail(ncclInvalidUsage, "the unique id was made on another machine than {}; all ranks must run on one",
         host_name());
  }
  return invitation;
}

ncclUniqueId write_invitation(const Invitation& invitation) {
  ncclUniqueId id{};
  std::memcpy(&id, &invitation, sizeof invitation);
  return id;
}

Session::Session(const Invitation& invitation, Hello::Purpose purpose, int rank, int ranks, Patience patience)
    : rank_(rank), ranks_(ranks), patience_(std::move(patience)), connection_(reach(invitation)) {
  connection_.socket().break_after_silence(patience_.host_timeout);
  tell(Hello{invitation.secret, invitation.meeting, process_identity(), rank, ranks, kProtocolVersion,
             purpose});
}

Socket Session::reach(const Invitation& invitation) {
  if (invitation.fixed != 0 && rank_ == 0) open_fixed_rendezvous(invitation, patience_.host_timeout);
  const Clock::time_point start = Clock::now();
  const auto time = std::chrono::ceil<std::chrono::milliseconds>(std::min<std::chrono::duration<double>>(
      patience_.timeout.value_or(Socket::kConnectTime), Socket::kConnectTime));
  while (true) {
    if (std::optional<Socket> socket = Socket::connect(invitation.address, time)) return std::move(*socket);
    if (invitation.fixed == 0) fail_deserted();
    check_patience(start);
    std::this_thread::sleep_for(kGlance);  // rank 0 has yet to start
  }
}

void Session::hear(std::span<std::byte> into) {
  const Clock::time_point start = Clock::now();
  while (true) {
    if (std::optional<Frame> frame = connection_.receive(std::max(into.size(), kMaxRecordBytes))) {
      if (frame->code != ncclSuccess) throw frame->as_error();
      if (frame->body.size() != into.size()) {
        fail(ncclInvalidUsage, "the ranks make different calls, or run different builds of Tutti");
      }
      std::ranges::copy(frame->body, into.begin());
      return;
    }
    if (connection_.closed() && connection_.cut_off()) {
      fail(ncclRemoteError, "the host where the ranks meet has not answered for {} s (TUTTI_HOST_TIMEOUT)",
           patience_.host_timeout.count());
    }
    if (connection_.closed()) fail_deserted();
    if (!connection_.socket().readable_within(kGlance)) check_patience(start);
  }
}

void Session::check_patience(Clock::time_point start) {
  if (patience_.stop.stop_requested()) fail(ncclInvalidUsage, "aborted by ncclCommAbort");
  if (patience_.check) patience_.check();
  if (patience_.warning_time && Clock::now() - start > *patience_.warning_time) {
    complain(
        fmt::format("{}: has waited {} s on the host, in init or a call like it, for some of the {} ranks",
                    patience_.label, patience_.warning_time->count(), ranks_));
    patience_.warning_time.reset();
  }
  if (patience_.timeout && Clock::now() - start > *patience_.timeout) {
    fail(ncclTimeout, "not all {} ranks joined within {} s (TUTTI_TIMEOUT)", ranks_,
         patience_.timeout->count());
  }
}

}  // namespace tutti::bootstrap
