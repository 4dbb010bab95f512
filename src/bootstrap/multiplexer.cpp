#include "bootstrap/multiplexer.hpp"

#include <algorithm>

namespace tutti::bootstrap {
namespace {

/// Well below the 64 KiB of TCP's first receive window.
constexpr std::uint32_t kCongestedBytes = 16384;
constexpr std::uint32_t kAcknowledgedBytes = kCongestedBytes / 4;

}  // namespace

void Multiplexer::Physical::send(Header header, std::span<const std::byte> message) {
  std::vector<std::byte> body(sizeof header + message.size());
  std::ranges::copy(message, std::ranges::copy(bytes_of(header), body.begin()).out);
  connection.send(body);
  unacknowledged_sent += static_cast<std::uint32_t>(message.size());
}

void Multiplexer::Physical::close(std::uint32_t number) {
  if (!std::exchange(logicals.at(number).sent_close, true)) send({Header::Action::kClose, number});
}

std::optional<std::uint32_t> Multiplexer::Physical::handle(const Frame& frame) {
  Header header{};
  if (frame.code != ncclSuccess || frame.body.size() < sizeof header) {
    end_all(End::kRejected);
    connection.mark_closed();
    return std::nullopt;
  }
  accepted = true;
  std::memcpy(&header, frame.body.data(), sizeof header);
  const auto message = std::span(frame.body).subspan(sizeof header);
  unacknowledged_received += static_cast<std::uint32_t>(message.size());
  if (unacknowledged_received >= kAcknowledgedBytes)
    send({Header::Action::kAcknowledge, std::exchange(unacknowledged_received, 0)});
  if (header.action == Header::Action::kAcknowledge) {
    unacknowledged_sent -= header.number;
    return std::nullopt;
  }

  const bool opens = header.action == Header::Action::kOpen && logicals.try_emplace(header.number).second;
  const auto logical = logicals.find(header.number);
  if (logical == logicals.end()) return std::nullopt;  // this side has closed it
  if (header.action == Header::Action::kClose) {
    logical->second.end = End::kClosed;
    close(header.number);
  } else {
    logical->second.messages.emplace_back(message.begin(), message.end());
  }
  return opens ? std::optional(header.number) : std::nullopt;
}

void Multiplexer::Physical::end_all(End end) {
  for (auto& [number, logical] : logicals) {
    if (logical.end == End::kNone) logical.end = end;
    logical.sent_close = true;
  }
}

std::optional<LogicalConnection> Multiplexer::open(const Address& address, const Hello& hello,
                                                   std::chrono::seconds host_timeout,
                                                   std::chrono::milliseconds time) {
  const std::string destination = fmt::format("{} {}", address.text(), host_timeout.count());
  std::unique_lock lock(mutex_);
  auto found = std::ranges::find_if(physicals_, [&](const auto& physical) {
    return physical->accepted && physical->destination == destination;
  });
  if (found == physicals_.end()) {
    lock.unlock();
    std::optional<Socket> socket = Socket::connect(address, time);
    if (!socket) return std::nullopt;
    socket->set_host_timeout(host_timeout);
    Connection connection(std::move(*socket), Connection::Sends::kQueue);
    connection.send(bytes_of(hello));
    lock.lock();
    found = physicals_.insert(physicals_.end(),
                              std::make_shared<Physical>(Physical{std::move(connection), destination}));
  }
  const std::shared_ptr<Physical> physical = *found;
  const std::uint32_t number = physical->next_number++;
  physical->send({Header::Action::kOpen, number}, bytes_of(hello));
  physical->logicals.try_emplace(number);
  lock.unlock();
  wakeup_.signal();
  return LogicalConnection(shared_from_this(), physical, number);
}

void Multiplexer::adopt(Connection connection) {
  const std::scoped_lock lock(mutex_);
  physicals_.push_back(std::make_shared<Physical>(Physical{std::move(connection)}));
  physicals_.back()->send({Header::Action::kAcknowledge, 0});
}

void Multiplexer::add_to(PollSet& poll_set) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& physical : physicals_) physical->connection.add_to(poll_set);
}

bool Multiplexer::receive(const PollSet& poll_set, std::list<LogicalConnection>& opened) {
  std::vector<std::pair<std::shared_ptr<Physical>, std::uint32_t>> numbers;
  bool arrived = false;
  std::unique_lock lock(mutex_);
  for (const auto& physical : physicals_) {
    Connection& connection = physical->connection;
    if (!poll_set.is_ready(connection.socket().descriptor())) continue;
    arrived = true;
    connection.flush();
    while (const std::optional<Frame> frame = connection.receive(sizeof(Header) + kMaxMessageBytes)) {
      if (const auto number = physical->handle(*frame)) numbers.emplace_back(physical, *number);
    }
    if (connection.closed())
      physical->end_all(connection.host_unreachable() ? End::kUnreachable : End::kClosed);
  }
  physicals_.remove_if([](const auto& physical) { return physical->connection.closed(); });
  lock.unlock();  // a LogicalConnection's destructor takes the lock
  received_.notify_all();
  for (const auto& [physical, number] : numbers) opened.push_back({shared_from_this(), physical, number});
  return arrived;
}

LogicalConnection::~LogicalConnection() {
  if (!multiplexer_) return;
  try {
    close();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // The peer's side then ends with the TCP connection.
  }
  const std::scoped_lock lock(multiplexer_->mutex_);
  physical_->logicals.erase(number_);
  if (physical_->logicals.empty() && !physical_->destination.empty())
    multiplexer_->physicals_.remove(physical_);
}

void LogicalConnection::send(std::span<const std::byte> message) {
  const std::scoped_lock lock(multiplexer_->mutex_);
  if (state().sent_close) return;
  physical_->send({Multiplexer::Header::Action::kData, number_}, message);
  if (physical_->connection.has_output()) multiplexer_->wakeup_.signal();
}

std::optional<std::vector<std::byte>> LogicalConnection::receive() {
  const std::scoped_lock lock(multiplexer_->mutex_);
  auto& messages = state().messages;
  if (messages.empty()) return std::nullopt;
  std::vector<std::byte> message = std::move(messages.front());
  messages.pop_front();
  return message;
}

Multiplexer::End LogicalConnection::end() const {
  const std::scoped_lock lock(multiplexer_->mutex_);
  return state().messages.empty() ? state().end : Multiplexer::End::kNone;
}

bool LogicalConnection::is_congested() const {
  const std::scoped_lock lock(multiplexer_->mutex_);
  return physical_->unacknowledged_sent >= kCongestedBytes;
}

void LogicalConnection::close() {
  const std::scoped_lock lock(multiplexer_->mutex_);
  physical_->close(number_);
  if (physical_->connection.has_output()) multiplexer_->wakeup_.signal();
}

void LogicalConnection::wait_until_closed(std::chrono::steady_clock::time_point deadline) const {
  std::unique_lock lock(multiplexer_->mutex_);
  multiplexer_->received_.wait_until(lock, deadline,
                                     [this] { return state().end != Multiplexer::End::kNone; });
}

}  // namespace tutti::bootstrap
