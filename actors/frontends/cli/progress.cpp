#include "progress.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

namespace troupe::cli {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view erase_line = "\r\033[K";

// A closed or full standard error is no reason to lose a training run, so failures are ignored.
void write(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

bool is_terminal() {
  const char* kind = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

std::size_t terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(bool is_silent) : is_silent_(is_silent), terminal_(is_terminal()) {}

void Progress::show(std::string_view before, double fraction, std::string_view after) {
  const auto now = std::chrono::steady_clock::now();
  if (is_silent_ || now - last_shown_ < (terminal_ ? 100ms : 5s)) return;
  last_shown_ = now;
  constexpr std::size_t width = 20;
  const std::string filled(static_cast<std::size_t>(fraction * width), '=');
  const std::string line =
      fmt::format("{}  {}{:3.0f}%  {}", before,
                  terminal_ ? fmt::format("[{:<{}}] ", filled, width) : "", 100 * fraction, after);
  // A line that wraps could not be erased.
  write(terminal_ ? std::string(erase_line) + line.substr(0, terminal_width() - 1) : line + '\n');
  bar_shown_ = terminal_;
}

void Progress::say(std::string_view line) {
  if (is_silent_) return;
  erase_bar();
  write(std::string(line) + '\n');
  last_shown_ = std::chrono::steady_clock::now();
}

void Progress::erase_bar() {
  if (bar_shown_) write(erase_line);
  bar_shown_ = false;
}

}  // namespace troupe::cli
