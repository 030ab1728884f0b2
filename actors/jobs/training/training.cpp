#include <troupe/training.hpp>

#include "actors/core/supervision/supervisor_actor.hpp"
#include "actors/jobs/training/loop.hpp"

namespace troupe {

using namespace detail;

Training::Training(const Parent& parent, const Graph& graph, Objective objective,
                   const Pipeline& batches, TrainingOptions options)
    : root_(SupervisorActor::start_owned(parent, options.supervisor)) {
  loop_ = std::make_shared<TrainingLoop>(root_, graph, std::move(objective), batches,
                                         std::move(options));
}

std::shared_ptr<Endpoint> Training::endpoint() const { return loop_->endpoint(); }

void Training::start_run(Reply<TrainingStatus>& reply) const {
  loop_->run("coordinator", root_,
             converting<void>(reply, [loop = loop_](auto) { return loop->status(); }));
}

TrainingStatus Training::run() const {
  return block<TrainingStatus>(*endpoint(), "run", [&](auto& reply) { start_run(reply); });
}

void Training::request_stop() const noexcept { loop_->stop_reading(); }
const Session& Training::session() const noexcept { return loop_->session(); }
const SummaryWriter& Training::logs() const { return loop_->logs(); }

}  // namespace troupe
