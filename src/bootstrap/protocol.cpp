#include "bootstrap/protocol.hpp"

#include <algorithm>
#include <cerrno>
#include <string>
#include <string_view>

#include "support/process.hpp"

namespace tutti::bootstrap {
namespace {

struct Header {
  std::uint32_t code;
  std::uint32_t size;
};

}  // namespace

BootstrapHandle BootstrapHandle::make() {
  return {
      .secret = {random_word(), random_word()}, .exchange_id = random_word(), .machine = machine_identity()};
}

std::vector<Address> BootstrapHandle::addresses() const {
  std::vector all{address};
  std::ranges::copy_if(alternatives, std::back_inserter(all), &Address::is_set);
  return all;
}

std::vector<Address> BootstrapHandle::addresses_to_try() const {
  if (net_namespace == 0 || net_namespace != namespace_identity("net") || machine != machine_identity())
    return addresses();
  return {Address::loopback(address.is_ipv6()).with_port_of(address)};
}

std::uint64_t peek_exchange_id(std::span<const std::byte> body) {
  std::uint64_t exchange_id = 0;
  if (body.size() >= offsetof(Hello, version))
    std::memcpy(&exchange_id, &body[offsetof(Hello, exchange_id)], sizeof exchange_id);
  return exchange_id;
}

std::optional<Hello> read_hello(std::span<const std::byte> body, const Secret& secret) {
  if (body.size() < offsetof(Hello, purpose)) return std::nullopt;
  Hello hello;
  std::memcpy(static_cast<void*>(&hello), body.data(), std::min(body.size(), sizeof hello));
  // Compare in constant time, so that timing does not reveal which word was right.
  if (((hello.secret[0] ^ secret[0]) | (hello.secret[1] ^ secret[1])) != 0) return std::nullopt;
  if (hello.version != kProtocolVersion) {
    return Hello{.secret = secret, .exchange_id = hello.exchange_id, .version = hello.version};
  }
  const bool valid = body.size() == sizeof hello && hello.purpose <= Hello::Purpose::kTree &&
                     hello.rank >= 0 && hello.rank < hello.ranks && hello.ranks <= kMaxRanks;
  return valid ? std::optional(hello) : std::nullopt;
}

Error Frame::as_error() const {
  return {code, std::string(reinterpret_cast<const char*>(body.data()), body.size())};
}

void Connection::send(std::span<const std::byte> body, ncclResult_t code) {
  const Header header{static_cast<std::uint32_t>(code), static_cast<std::uint32_t>(body.size())};
  std::vector<std::byte> frame(sizeof header + body.size());  // one write, so a Hello arrives whole
  std::memcpy(frame.data(), &header, sizeof header);
  std::ranges::copy(body, frame.begin() + sizeof header);
  if (sends_ == Sends::kQueue) {
    output_.insert(output_.end(), frame.begin(), frame.end());
    flush();
  } else if (!socket_.send(frame) && is_unreachable(errno)) {
    host_unreachable_ = true;
  }
}

bool Connection::flush() {
  if (output_.empty()) return true;
  const std::optional<std::size_t> sent = socket_.send_some(output_);
  if (!sent && is_unreachable(errno)) host_unreachable_ = true;
  output_.erase(output_.begin(),
                output_.begin() + static_cast<std::ptrdiff_t>(sent.value_or(output_.size())));
  return output_.empty();
}

void Connection::send(const Error& error) {
  send(std::as_bytes(std::span(std::string_view(error.what()).substr(0, kMaxRecordBytes))), error.code());
}

std::optional<Frame> Connection::receive(std::size_t limit) {
  if (!fill(sizeof(Header))) return std::nullopt;
  Header header{};
  std::memcpy(&header, buffer_.data(), sizeof header);
  if (header.size > limit || header.code >= ncclNumResults) closed_ = true;
  if (!fill(sizeof header + header.size)) return std::nullopt;
  Frame frame{static_cast<ncclResult_t>(header.code), {buffer_.begin() + sizeof header, buffer_.end()}};
  buffer_.clear();
  return frame;
}

bool Connection::fill(std::size_t size) {
  while (!closed_ && buffer_.size() < size) {
    const std::size_t old_size = buffer_.size();
    buffer_.resize(size);
    const std::optional<std::size_t> received = socket_.receive_some(std::span(buffer_).subspan(old_size));
    if (!received && is_unreachable(errno)) host_unreachable_ = true;
    buffer_.resize(old_size + received.value_or(0));
    closed_ = !received;
    if (received == 0) return false;
  }
  return !closed_;
}

}  // namespace tutti::bootstrap
