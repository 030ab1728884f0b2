#pragma once

#include <set>
#include <string>
#include <string_view>

#include "progress.hpp"

namespace troupe::cli {

/// Shows each distinct failure of the environments once, however many workers meet it. A message
/// from Python is one line, an empty line, and the traceback. Only one thread may use it at a time.
class CrashLog {
 public:
  /// Prints `heading` and the cause, unless a failure in the same place has been shown.
  void show(Progress& progress, std::string_view heading, std::string_view message);
  /// For the failure that ends the run. Prints its traceback if that is new, and returns the
  /// message without the traceback.
  std::string show_fatal(std::string_view message);

 private:
  std::set<std::string> shown_;
};

}  // namespace troupe::cli
