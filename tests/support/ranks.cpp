#include "tests/support/ranks.hpp"

#include <thread>

#include "actors/core/supervision/supervisor_actor.hpp"
#include "actors/runtime/join.hpp"
#include "actors/runtime/runtime_state.hpp"

namespace troupe::test {

using detail::host_of;
using detail::RuntimeState;

namespace {

Cluster joined_cluster(const Runtime& runtime, std::unique_ptr<detail::Transport> transport,
                       const ClusterOptions& options) {
  detail::join_ranks(runtime, std::move(transport), options);
  return Cluster(runtime);
}

}  // namespace

Rank::Rank(testkit::Stage& stage, std::unique_ptr<detail::Transport> transport,
           const ClusterOptions& options)
    : runtime(RuntimeState::hosted(host_of(stage.runtime())->scheduler,
                                   host_of(stage.runtime())->clock,
                                   {.on_event = events.handler()})),
      cluster(joined_cluster(runtime, std::move(transport), options)) {}

StagedJob::StagedJob(testkit::Stage& stage, int size, const ClusterOptions& options)
    : network(size, [&stage] { return stage.choose(4) == 1; }) {
  for (int rank = 0; rank < size; ++rank)
    ranks_.emplace_back(stage, network.connect(rank), options);
}

StagedJob::~StagedJob() {
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) end(rank);
}

void StagedJob::end(int rank) { RuntimeState::of(ranks_.at(rank).runtime).root->stop({}); }

void on_threads(int size, const std::function<void(Runtime&, const Cluster&)>& program) {
  Network network(size);
  const auto threads = several(size, [&](int rank) {
    return std::jthread([&, rank] {
      Runtime runtime({.threads = 2});
      const Cluster cluster = joined_cluster(runtime, network.connect(rank), {});
      EXPECT_NO_THROW(program(runtime, cluster)) << "on rank " << rank;
    });
  });
}

}  // namespace troupe::test
