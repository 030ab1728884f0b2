#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include <troupe/memory_budget.hpp>

#include "kernels/cpu/cpu.hpp"

// What this process may use of the machine.
namespace troupe::detail {

struct ThreadBudget {
  int threads = 1;
  std::string source;
};

/// The facts about the machine from which the budget is computed. Tests supply their own.
struct Machine {
  int cpus = 1;                ///< In the affinity mask.
  std::filesystem::path root;  ///< Holds proc/ and sys/.
  /// Gives the value of an environment variable, or an empty string.
  std::function<std::string(const char*)> environment;
  /// Gives how many CPUs this rank's launcher may use. If it is not set, `cpus` is assumed.
  std::function<int()> launcher_cpus{};
  std::string host{};  ///< The machine's name.
  std::int64_t memory_bytes = 0;

  static Machine current();
};

/// The number of threads: `requested` if that is not 0, otherwise `TROUPE_THREADS`, and otherwise
/// the least of the limits from the affinity mask, cgroups and the batch system. The ranks on one
/// machine divide the limits that they have in common.
ThreadBudget thread_budget(int requested, const Machine& machine);

MemoryBudget memory_budget(const Machine& machine);

/// The widest instruction set that the CPU supports and `TROUPE_ISA` allows.
kernels::Isa choose_isa();

}  // namespace troupe::detail
