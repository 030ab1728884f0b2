#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

// The examples are also tests. These helpers measure the process, and check an example's claims.

inline std::vector<std::string> thread_names() {
  std::vector<std::string> names;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task"))
    std::getline(std::ifstream(task.path() / "comm"), names.emplace_back());
  return names;
}

inline std::int64_t resident_kilobytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmRSS:";) {
  }
  std::int64_t kilobytes = 0;
  status >> kilobytes;
  return kilobytes;
}

/// Prints each claim that does not hold, and then gives `main` its exit status.
class Checks {
 public:
  void expect(bool holds, const char* claim) {
    if (!holds) std::cerr << "failed check: " << claim << '\n';
    all_hold_ = all_hold_ && holds;
  }

  int exit_status() const { return all_hold_ ? 0 : 1; }

 private:
  bool all_hold_ = true;
};
