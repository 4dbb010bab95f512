// What ranks and the rendezvous say to each other.
//
// A rank connects and sends a hello. Then, any number of times, every rank sends a slice and one record, and
// gets back that slice of all the records. Either side may send a failure instead, which ends the meeting.
// On an errand, a rank sends one request after its hello, and gets one answer. A roll call needs no
// request. A watcher's connection joins the grapevine, and a branch carries records from rank to rank.
#pragma once

#include <rccl/rccl.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

#include "bootstrap/socket.hpp"
#include "plan/signature.hpp"
#include "support/error.hpp"

namespace tutti::bootstrap {

/// Changes whenever ranks of two builds could misunderstand each other, in bootstrap or in a window.
inline constexpr std::uint32_t kProtocolVersion = 7;

using Secret = std::array<std::uint64_t, 2>;

/// The contents of an ncclUniqueId. `magic` and `version` stay where they are in every version.
struct BootstrapHandle {
  static constexpr std::uint32_t kMagic = 0x69747554;

  std::uint32_t magic = kMagic;
  std::uint32_t version = kProtocolVersion;
  Secret secret{};
  std::uint64_t exchange_id = 0;
  std::uint64_t host = 0;
  Address address;
  std::uint32_t fixed = 0;  ///< 1 for NCCL_COMM_ID: rank 0 will listen at the address
  /// If set, the same place on other interfaces. Its host cannot know which of them lead to the ranks.
  std::array<Address, 2> alternatives{};

  [[nodiscard]] std::vector<Address> addresses() const;
};
static_assert(sizeof(BootstrapHandle) <= sizeof(ncclUniqueId));

/// `secret`, `exchange_id` and `version` stay where they are in every version.
struct Hello {
  enum class Purpose : std::uint8_t { kExchange, kRpc, kMissingRanks, kGossip, kTree };

  Secret secret{};
  std::uint64_t exchange_id = 0;
  std::uint64_t process = 0;
  std::int32_t rank = 0;
  std::int32_t ranks = 0;
  std::uint32_t version = kProtocolVersion;
  Purpose purpose = Purpose::kExchange;
  std::array<std::uint8_t, 3> unused{};
};

/// The meeting that a hello asks for, which says what secret it must show. 0 if it is too short to be one.
std::uint64_t claimed_exchange(std::span<const std::byte> body);

/// Nothing unless `body` shows the secret, and is either sound or of another version.
std::optional<Hello> read_hello(std::span<const std::byte> body, const Secret& secret);

/// Of a meeting's ranks.
struct Slice {
  std::uint32_t first = 0;
  std::uint32_t count = 0;
};

/// The answer to a roll call: the ranks for which a meeting is waiting.
struct MissingRanks {
  std::uint32_t count = 0;
  std::array<std::int32_t, 8> first{};
};

/// The most that a rank may send in one frame.
inline constexpr std::size_t kMaxRecordBytes = 1024;

/// On the wire: the code and the body's length, 32 bits each, and the body. With a code other than
/// ncclSuccess, the body is the message of a failure.
struct Frame {
  ncclResult_t code = ncclSuccess;
  std::vector<std::byte> body;

  [[nodiscard]] Error as_error() const;
};

template <class Record>
std::span<const std::byte> bytes_of(const Record& record) {
  static_assert(std::is_trivially_copyable_v<Record> && sizeof(Record) <= kMaxRecordBytes);
  return std::as_bytes(std::span(&record, 1));
}

/// For a frame that is not the one expected.
[[noreturn]] inline void fail_out_of_step() {
  fail(ncclInvalidUsage, "the ranks make different calls, or run different builds of Tutti");
}

/// A socket that carries frames.
class Connection {
 public:
  explicit Connection(Socket socket) : socket_(std::move(socket)) {}

  [[nodiscard]] const Socket& socket() const { return socket_; }
  /// The other end has gone, or has sent something that is not a frame.
  [[nodiscard]] bool closed() const { return closed_; }
  /// It has closed because the other host no longer answers.
  [[nodiscard]] bool cut_off() const { return cut_off_; }

  // A send to an end that has gone is dropped: the next receive() shows it.
  void send(std::span<const std::byte> body, ncclResult_t code = ncclSuccess);
  void send(const Error& error);

  /// Nothing more is read. The socket closes with the connection.
  void hang_up() { closed_ = true; }

  /// Does not block. Returns a frame once all of it is there; its body has at most `limit` bytes.
  std::optional<Frame> receive(std::size_t limit);

 private:
  /// Reads until `inbox_` has `size` bytes, and says whether it has.
  bool fill(std::size_t size);

  Socket socket_;
  std::vector<std::byte> inbox_;
  bool closed_ = false;
  bool cut_off_ = false;
};

}  // namespace tutti::bootstrap
