#pragma once

#include "actors/runtime/budget.hpp"

namespace troupe::detail {

/// Which ranks this process was launched with, according to the environment variables of mpirun or
/// srun. Reading them needs no MPI.
struct Launch {
  static Launch of(const Machine& machine);

  int ranks = 1;
  int node_ranks = 1;  ///< How many ranks are on this machine.
  int node_rank = 0;   ///< This process's index among those.
};

}  // namespace troupe::detail
