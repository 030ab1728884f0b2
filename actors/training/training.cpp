#include <troupe/training.hpp>

#include "actors/supervision/supervisor_actor.hpp"
#include "actors/training/loop.hpp"

namespace troupe {

using namespace detail;

Training::Training(const Parent& parent, const Graph& graph, Objective objective,
                   const Pipeline& batches, TrainingOptions options)
    : home_(RuntimeAccess::owned_supervisor(parent, options.supervisor)) {
  loop_ = std::make_shared<TrainingLoop>(home_, graph, std::move(objective), batches,
                                         std::move(options));
}

std::shared_ptr<Endpoint> Training::endpoint() const { return RuntimeAccess::actor(loop_->team()); }

void Training::start_run(Reply<TrainingStatus>& reply) const {
  loop_->start();
  const RequestId id = reply.id();
  // However the wait ends, a withdrawal included, no hook may be running when the caller hears.
  auto joined = [self = *this, reply = std::move(reply)](std::exception_ptr error,
                                                         std::monostate) mutable {
    const std::shared_ptr<SupervisorActor> team = RuntimeAccess::actor(self.loop_->team());
    auto stopped = [self = std::move(self), reply = std::move(reply), error](auto&&...) mutable {
      const std::shared_ptr<TrainingLoop> loop = Training(std::move(self)).loop_;
      if (!error) error = cancelled_error();
      if (loop->is_finished())
        error = nullptr;  // A worker that crashes as it stops undoes nothing.
      reply.answer(error, error ? TrainingStatus() : loop->status());
    };
    team->stop(make_reply<void>(std::move(stopped)));
  };
  send(*RuntimeAccess::actor(loop_->team()),
       SupervisorActor::Join{make_reply<void>(std::move(joined), id)});
}

TrainingStatus Training::run() const {
  return block<TrainingStatus>(*endpoint(), "run", [&](auto& reply) { start_run(reply); });
}

void Training::request_stop() const noexcept { loop_->request_stop(); }
const Session& Training::session() const noexcept { return loop_->session(); }

const SummaryWriter& Training::logs() const {
  if (!loop_->logs()) fail(Errc::invalid_argument, "the training has no logdir");
  return *loop_->logs();
}

}  // namespace troupe
