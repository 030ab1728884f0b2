#pragma once

#include <functional>

#include <troupe/cluster.hpp>

#include "options.hpp"

// What the commands do when they are launched on several ranks.
namespace troupe::cli {

/// Returns `command(runtime, cluster)`. What that throws stops the other ranks too.
int on_all_ranks(const LearnOptions& options,
                 const std::function<int(const Runtime&, const Cluster&)>& command);

/// Throws `UsageError` on several ranks.
void require_one_rank(const Runtime& runtime, const std::string& command);

/// As "2 threads" or "4 ranks of 2 threads and cuda:0".
std::string describe_threads(const Runtime& runtime, const Cluster& cluster, Device device);

/// A collective: what `find()` gives on rank 0.
std::filesystem::path path_of_first_rank(const Cluster& cluster,
                                         const std::function<std::filesystem::path()>& find);

struct StopSignal {
  int number = 0;           ///< 0 if there was none.
  std::optional<int> rank;  ///< That got it, if there are several.
};

/// A collective. `own` is the number of this rank's.
StopSignal signal_of_any_rank(const Cluster& cluster, int own);

}  // namespace troupe::cli
