#include "crash_log.hpp"

#include <sstream>

#include "console.hpp"

namespace troupe::cli {
namespace {

struct Crash {
  explicit Crash(std::string_view message) : summary(message.substr(0, message.find("\n\n"))) {
    std::istringstream lines{std::string(message.substr(summary.size()))};
    for (std::string line; std::getline(lines, line);) {
      if (line.empty()) continue;
      traceback += "\n  " + printable(line);
      if (line.find("  File \"") != std::string::npos) frames += line;
    }
  }
  /// Crashes are compared by their frames, since the text often has a number that differs each
  /// time.
  const std::string& identity() const { return frames.empty() ? summary : frames; }

  std::string summary;
  std::string traceback;  // Each line comes after a newline.
  std::string frames;
};

}  // namespace

void CrashLog::show(Progress& progress, std::string_view heading, std::string_view message) {
  const Crash crash(message);
  if (!shown_.insert(crash.identity()).second) return;
  progress.say(std::string(heading) + ':' +
               (crash.traceback.empty() ? ' ' + printable(crash.summary) : crash.traceback));
}

std::string CrashLog::show_fatal(std::string_view message) {
  const Crash crash(message);
  if (Progress progress; !crash.traceback.empty())
    show(progress, "the environment failed", message);
  return crash.summary;
}

}  // namespace troupe::cli
