#include "tests/support/ranks.hpp"

#include <thread>

#include "actors/core/supervision/supervisor_actor.hpp"
#include "actors/runtime/cluster_access.hpp"

namespace troupe::test {

using detail::ClusterAccess;
using detail::RuntimeAccess;

Rank::Rank(testkit::Stage& stage, std::unique_ptr<detail::Transport> transport,
           const ClusterOptions& options)
    : runtime(RuntimeAccess::hosted(RuntimeAccess::host(stage.runtime())->scheduler,
                                    RuntimeAccess::host(stage.runtime())->clock,
                                    {.on_event = events.handler()})),
      cluster(ClusterAccess::join(runtime, std::move(transport), options)) {}

StagedJob::StagedJob(testkit::Stage& stage, int size, const ClusterOptions& options)
    : network(size, [&stage] { return stage.choose(4) == 1; }) {
  for (int rank = 0; rank < size; ++rank)
    ranks_.emplace_back(stage, network.connect(rank), options);
}

StagedJob::~StagedJob() {
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) end(rank);
}

void StagedJob::end(int rank) { RuntimeAccess::parts(ranks_.at(rank).runtime).root->stop({}); }

void on_threads(int size, const std::function<void(Runtime&, const Cluster&)>& program) {
  Network network(size);
  const auto threads = several(size, [&](int rank) {
    return std::jthread([&, rank] {
      Runtime runtime({.threads = 2});
      const Cluster cluster = ClusterAccess::join(runtime, network.connect(rank), {});
      EXPECT_NO_THROW(program(runtime, cluster)) << "on rank " << rank;
    });
  });
}

}  // namespace troupe::test
