#pragma once

#include <troupe/cluster.hpp>

#include "actors/net/transport.hpp"

namespace troupe::detail {

/// Joins the ranks that `transport` reaches, and lets them call this rank's services. A null
/// `transport` makes a job of one rank. A `Cluster` that is made afterwards is a handle to this
/// job. The runtime must not have joined yet.
void join_ranks(const Runtime& runtime, std::unique_ptr<Transport> transport,
                const ClusterOptions& options);

/// Joins the ranks that were launched together with this process, through MPI if there are several.
void join_launched_ranks(const Runtime& runtime, const ClusterOptions& options);

}  // namespace troupe::detail
