#pragma once

#include <functional>

#include <troupe/checkpoint.hpp>
#include <troupe/cluster.hpp>

#include "options.hpp"

// What the commands do when they are launched on several ranks.
namespace troupe::cli {

/// Returns `command(runtime, cluster)`. An exception from it stops the other ranks too.
int on_all_ranks(const LearnOptions& options,
                 const std::function<int(const Runtime&, const Cluster&)>& command);

/// Throws `UsageError` if `command` was launched on more than one rank.
void require_one_rank(const Runtime& runtime, const std::string& command);

/// Such as "2 threads" or "4 ranks of 2 threads and cuda:0".
std::string describe_threads(const Runtime& runtime, const Cluster& cluster, Device device);

// These two collectives give every rank the `own` of rank 0.
std::filesystem::path path_of_first_rank(const Cluster& cluster, const std::filesystem::path& own);
std::optional<Metadata> metadata_of_first_rank(const Cluster& cluster,
                                               const std::optional<Metadata>& own);

struct StopSignal {
  int number = 0;           ///< 0 if there was none.
  std::optional<int> rank;  ///< The rank that got the signal, if there are several ranks.
};

/// A collective that gives every rank the highest signal that any rank got. `own` is 0 for none.
StopSignal signal_of_any_rank(const Cluster& cluster, int own);

}  // namespace troupe::cli
