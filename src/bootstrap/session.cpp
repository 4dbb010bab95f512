#include "bootstrap/session.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <thread>

#include "bootstrap/rendezvous.hpp"
#include "support/process.hpp"

namespace tutti::bootstrap {
namespace {

constexpr std::chrono::milliseconds kGlance{20};
constexpr std::chrono::milliseconds kRollCallTime{200};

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
  if (invitation.fixed == 0 && invitation.host != host_identity() && invitation.address.is_loopback()) {
    fail(ncclInvalidUsage,
         "the unique id was made on another machine than {}, which listens on loopback only; set "
         "NCCL_SOCKET_IFNAME on all ranks",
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
    : invitation_(invitation),
      purpose_(purpose),
      rank_(rank),
      ranks_(ranks),
      patience_(std::move(patience)),
      connection_(reach()) {
  connection_.socket().break_after_silence(patience_.host_timeout);
  tell(Hello{invitation.secret, invitation.meeting, process_identity(), rank, ranks, kProtocolVersion,
             purpose});
}

Socket Session::reach() {
  if (invitation_.fixed != 0 && rank_ == 0) open_fixed_rendezvous(invitation_, patience_.host_timeout);
  const Clock::time_point start = Clock::now();
  const auto time = std::chrono::ceil<std::chrono::milliseconds>(std::min<std::chrono::duration<double>>(
      patience_.timeout.value_or(Socket::kConnectTime), Socket::kConnectTime));
  while (true) {
    if (std::optional<Socket> socket = Socket::connect(invitation_.address, time)) return std::move(*socket);
    if (invitation_.fixed == 0) fail_deserted();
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
    complain(fmt::format("{}: has waited {} s for the other ranks, in init or a call like it{}. It waits on.",
                         patience_.label, patience_.warning_time->count(), call_roll()));
    patience_.warning_time.reset();
  }
  if (patience_.timeout && Clock::now() - start > *patience_.timeout) {
    fail(ncclTimeout, "not all {} ranks joined within {} s (TUTTI_TIMEOUT){}", ranks_,
         patience_.timeout->count(), call_roll());
  }
}

std::string Session::call_roll() const {
  if (purpose_ != Hello::Purpose::kMeeting) return "";
  std::optional<Socket> socket;
  try {
    socket = Socket::connect(invitation_.address, kRollCallTime);
  } catch (const Error&) {
    return "";
  }
  if (!socket) return "";
  Connection connection(std::move(*socket));
  connection.send(bytes_of(Hello{.secret = invitation_.secret,
                                 .meeting = invitation_.meeting,
                                 .ranks = 1,
                                 .purpose = Hello::Purpose::kRollCall}));
  Absentees absent;
  const auto frame =
      connection.socket().readable_within(kRollCallTime) ? connection.receive(sizeof absent) : std::nullopt;
  if (frame && frame->code == ncclSuccess && frame->body.size() == sizeof absent)
    std::memcpy(static_cast<void*>(&absent), frame->body.data(), sizeof absent);
  if (absent.count <= 1) return absent.count == 1 ? fmt::format("; rank {} is missing", absent.first[0]) : "";
  const auto named = std::span(absent.first).first(std::min<std::size_t>(absent.count, absent.first.size()));
  return fmt::format("; {} are missing: ranks {}{}", absent.count, fmt::join(named, ", "),
                     named.size() < absent.count ? " and more" : "");
}

}  // namespace tutti::bootstrap
