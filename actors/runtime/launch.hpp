#pragma once

#include "actors/runtime/budget.hpp"

namespace troupe::detail {

/// How this process was started, as its launcher's variables say. Reading them needs no MPI.
struct Launch {
  static Launch of(const Machine& machine);

  int ranks = 1;
  int node_ranks = 1;  ///< On this machine.
  int node_rank = 0;   ///< Among those.
};

}  // namespace troupe::detail
