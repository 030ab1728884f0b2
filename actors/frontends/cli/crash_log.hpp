#pragma once

#include <set>
#include <string>
#include <string_view>

#include "progress.hpp"

namespace troupe::cli {

/// Shows each way in which environments fail once, however many workers meet it. A message from
/// Python is one line, and then an empty line and the traceback. For one thread at a time.
class CrashLog {
 public:
  /// Says `heading` and the cause, unless a failure in the same place has been shown.
  void show(Progress& progress, std::string_view heading, std::string_view message);
  /// For the failure that ends the run. Shows its traceback if that is new, and returns the rest.
  std::string conclude(std::string_view message);

 private:
  std::set<std::string> shown_;
};

}  // namespace troupe::cli
