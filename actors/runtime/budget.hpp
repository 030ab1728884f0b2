#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "kernels/cpu/cpu.hpp"

// What this process may use of the machine.
namespace troupe::detail {

struct ThreadBudget {
  int threads = 1;
  std::string source;
};

/// Where the facts come from. Tests give a pretend machine.
struct Machine {
  int cpus = 1;                ///< In the affinity mask.
  std::filesystem::path root;  ///< Holds proc/ and sys/.
  /// A variable's value, or empty.
  std::function<std::string(const char*)> environment;
  /// How many CPUs the launcher of this rank may use. Without it, `cpus`.
  std::function<int()> launcher_cpus{};
  std::string host{};  ///< Its name.

  static Machine current();
};

/// `requested` if it is not 0, else `TROUPE_THREADS`, else the least of all the limits that apply.
/// The ranks on one machine divide the limits that they have in common.
ThreadBudget thread_budget(int requested, const Machine& machine);

/// The widest supported set that `TROUPE_ISA` allows.
kernels::Isa choose_isa();

}  // namespace troupe::detail
