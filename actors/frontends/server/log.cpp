#include "actors/frontends/server/log.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

namespace troupe::server {
namespace {

constexpr std::size_t most_unwritten_bytes = 1 << 20;
constexpr std::chrono::milliseconds time_per_client_line{10};
constexpr int client_lines_at_once = 2000;

void write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    if (const ssize_t count = ::write(descriptor, text.data(), text.size()); count >= 0) {
      text.remove_prefix(count);
    } else if (errno == EAGAIN) {
      pollfd room{.fd = descriptor, .events = POLLOUT, .revents = 0};
      ::poll(&room, 1, -1);
    } else if (errno != EINTR) {
      return;  // There is nowhere to report it.
    }
  }
}

}  // namespace

std::string escaped(std::string_view text, std::size_t most) {
  std::string line;
  for (const char c : text.substr(0, most)) {
    if (c >= ' ' && c <= '~' && c != '\\') {
      line += c;
    } else {
      line += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    }
  }
  return text.size() > most ? line + "..." : line;
}

struct Log::State {
  void write_until_closed(int descriptor) {
    std::unique_lock lock(mutex);
    while (!is_closed) {
      changed.wait(lock, [&] { return is_closed || (is_open && !unwritten.empty()); });
      const std::string text = std::exchange(unwritten, {});
      is_writing = true;
      lock.unlock();
      write_all(descriptor, text);
      lock.lock();
      is_writing = false;
      changed.notify_all();
    }
  }

  void report_dropped() {
    if (dropped > 0)
      unwritten += fmt::format("{} lines were left out of the log\n", std::exchange(dropped, 0));
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::string unwritten;
  std::int64_t dropped = 0;
  std::chrono::steady_clock::time_point client_lines_paid_until;
  bool is_open = false;
  bool is_writing = false;
  bool is_closed = false;
};

// The thread is detached, because a write to a full pipe may never end.
Log::Log(int descriptor) : state_(std::make_shared<State>()) {
  std::thread([state = state_, descriptor] { state->write_until_closed(descriptor); }).detach();
}

Log::~Log() {
  std::unique_lock lock(state_->mutex);
  state_->report_dropped();
  state_->is_open = true;
  state_->changed.notify_all();
  state_->changed.wait_for(lock, std::chrono::seconds(1),
                           [&] { return state_->unwritten.empty() && !state_->is_writing; });
  state_->is_closed = true;
  state_->changed.notify_all();
}

void Log::open(std::string_view first_line) {
  const std::lock_guard lock(state_->mutex);
  state_->unwritten.insert(0, fmt::format("{}\n", first_line));
  state_->is_open = true;
  state_->changed.notify_all();
}

void Log::write(std::string_view line) {
  const std::string text = escaped(line) + '\n';
  const std::lock_guard lock(state_->mutex);
  if (state_->unwritten.size() > most_unwritten_bytes) {
    ++state_->dropped;
    return;
  }
  state_->report_dropped();
  state_->unwritten += text;
  state_->changed.notify_all();
}

bool Log::admits_client_line() {
  const auto now = std::chrono::steady_clock::now();
  const std::lock_guard lock(state_->mutex);
  const auto paid_until = std::max(now, state_->client_lines_paid_until) + time_per_client_line;
  if (paid_until > now + client_lines_at_once * time_per_client_line) {
    ++state_->dropped;
    return false;
  }
  state_->client_lines_paid_until = paid_until;
  return true;
}

void Log::discard() {
  const std::lock_guard lock(state_->mutex);
  state_->unwritten.clear();
}

}  // namespace troupe::server
