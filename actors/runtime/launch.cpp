#include "actors/runtime/launch.hpp"

#include <charconv>
#include <sstream>

namespace troupe::detail {
namespace {

/// The number that `text` begins with, or 0.
int leading_count(std::string_view text) {
  int value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return std::max(value, 0);
}

/// Slurm writes 2, 2, 2, 1 as "2(x3),1".
int slurm_tasks_on(int node, const std::string& tasks_per_node) {
  std::istringstream runs(tasks_per_node);
  for (std::string run; std::getline(runs, run, ',');) {
    const std::size_t mark = run.find("(x");
    node -= mark == std::string::npos ? 1 : leading_count(run.substr(mark + 2));
    if (node < 0) return leading_count(run);
  }
  return 1;
}

}  // namespace

Launch Launch::of(const Machine& machine) {
  const auto count = [&](const char* name) { return leading_count(machine.environment(name)); };
  Launch launch;
  // Slurm's variables come after those of MPI's launchers. Under Slurm, mpirun starts its daemons
  // as a job step, and the ranks inherit variables that describe the daemons.
  if (const int open_mpi = count("OMPI_COMM_WORLD_SIZE")) {
    launch = {open_mpi, count("OMPI_COMM_WORLD_LOCAL_SIZE"), count("OMPI_COMM_WORLD_LOCAL_RANK")};
  } else if (const int hydra = count("MPI_LOCALNRANKS")) {
    launch = {std::max(hydra, count("PMI_SIZE")), hydra, count("MPI_LOCALRANKID")};
  } else if (const int step = count("SLURM_STEP_NUM_TASKS")) {
    launch = {
        step,
        slurm_tasks_on(count("SLURM_NODEID"), machine.environment("SLURM_STEP_TASKS_PER_NODE")),
        count("SLURM_LOCALID")};
  } else if (const int other = count("PMI_SIZE")) {
    launch.ranks = other;
  }
  launch.node_ranks = std::max(launch.node_ranks, 1);
  launch.node_rank = std::min(launch.node_rank, launch.node_ranks - 1);
  return launch;
}

}  // namespace troupe::detail
