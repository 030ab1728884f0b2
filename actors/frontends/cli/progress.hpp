#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace troupe::cli {

/// "1 thread", "2 threads".
inline std::string counted(std::int64_t count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

/// Reports on standard error: a live bar on a terminal, and plain lines anywhere else.
class Progress {
 public:
  /// Set `is_silent` on all ranks but rank 0, so that each line appears once.
  explicit Progress(bool is_silent = false);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { erase_bar(); }

  /// Draws a bar between the two texts. It may be called at every step, since it draws only now and
  /// then.
  void show(std::string_view before, double fraction, std::string_view after);
  /// Prints a line that the bar will not overwrite.
  void say(std::string_view line);

 private:
  void erase_bar();

  bool is_silent_;
  bool terminal_;
  bool bar_shown_ = false;
  std::chrono::steady_clock::time_point last_shown_ = std::chrono::steady_clock::now();
};

}  // namespace troupe::cli
