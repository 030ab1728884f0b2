#include "actors/jobs/rl/evaluation.hpp"

#include <boost/asio/as_tuple.hpp>
#include <numeric>

#include <troupe/rl/video.hpp>
#include <troupe/rl/weight_publisher.hpp>

#include "actors/core/supervision/supervisor_actor.hpp"
#include "actors/jobs/rl/agent_config.hpp"
#include "actors/jobs/rl/carried_state.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::rl {

using namespace detail;

namespace {

/// One evaluation: a worker that plays, and one that watches the time of its steps.
class Evaluator : public std::enable_shared_from_this<Evaluator> {
 public:
  Evaluator(Session session, Model model, EnvironmentSpec spec, EvaluationOptions options)
      : session_(std::move(session)),
        model_(std::move(model)),
        spec_(std::move(spec)),
        options_(std::move(options)) {
    require_fit(model_, spec_);
    if (options_.episodes < 1 || options_.longest_episode < 1 ||
        options_.step_deadline.count() <= 0) {
      fail(Errc::invalid_argument,
           "an evaluation needs episodes, longest_episode and step_deadline above 0");
    }
    fetches_.push_back(model_.policy.mode());
    if (model_.state) fetches_.push_back(model_.next_state);
  }

  /// Starts the workers. Join their supervisor, and then call `result`.
  Supervisor start(const Parent& parent) {
    Supervisor team =
        SupervisorActor::start_owned(parent, {.max_restarts = options_.max_restarts,
                                              .period = std::chrono::years(1),
                                              .max_backoff = std::chrono::milliseconds(20),
                                              .name = "evaluation"});
    team_ = SupervisorActor::of(team);
    const auto self = shared_from_this();
    team.start("watchdog", [self](const Worker& worker) { return self->watch(worker); });
    team.start("player", [self](const Worker& worker) { return self->play(worker); });
    return team;
  }

  /// `joined` is the error of the join. A crash after the last episode does not spoil the result.
  Evaluation result(const std::exception_ptr& joined) {
    const std::lock_guard lock(mutex_);
    if (std::ssize(result_.returns) == options_.episodes) return result_;
    if (failure_) std::rethrow_exception(failure_);
    std::rethrow_exception(joined ? joined : cancelled_error());
  }

  /// Stops both workers. A `failure` that is given here is one that no restart would mend.
  void finish(std::exception_ptr failure = {}) {
    {
      const std::lock_guard lock(mutex_);
      if (!failure_) failure_ = std::move(failure);
    }
    if (const auto team = team_.lock()) team->stop({});
  }

 private:
  Task<> watch(Worker self) {
    const std::chrono::nanoseconds deadline = options_.step_deadline;
    const Clock::Time start = self.now();
    const auto waited = [&] { return self.now() - std::max(start, last_step_.load()); };
    while (waited() < deadline) co_await self.async_sleep(deadline - waited());
    finish(std::make_exception_ptr(make_error(Errc::deadline_exceeded,
                                              "the environment has not answered for {:g} s",
                                              std::chrono::duration<double>(deadline).count())));
  }

  Task<> play(Worker self) {
    const std::vector<Variable> variables = variables_read_by(fetches_);
    if (!weights_) {
      NamedTensors tensors = co_await session_.variables().async_snapshot(variables);
      weights_ = Weights{.tensors = std::move(tensors)};
    }
    Collector collector(self, spec_, 1, options_.seed + self.restarts());
    CarriedState carried(model_, 1);
    const Feeds weights = weights_->feeds(variables);
    std::optional<VideoWriter> video;
    if (!options_.video.empty() && result_.returns.empty())
      video.emplace(self, options_.video, spec_.frames_per_second);
    const Policy policy = [&](const Tensor& observations) -> Task<Record> {
      if (video) {
        Tensor frame = co_await collector.async_render();
        co_await video->async_add(std::move(frame));
      }
      Feeds feeds = weights;
      feeds.push_back({model_.observations, observations});
      carried.feed(collector, feeds);
      Record chosen = co_await session_.async_run(std::move(feeds), fetches_);
      carried.take(chosen);
      co_return chosen;
    };
    const CollectOptions compact{.next_observations = false};
    double total = 0;
    for (Index length = 1; std::ssize(result_.returns) < options_.episodes; ++length) {
      if (options_.should_stop && options_.should_stop()) break;
      const Trajectory step = co_await collector.async_collect(1, policy, compact);
      last_step_ = self.now();
      total += step.rewards.item<float>();
      if (!step.episodes.empty()) {
        total = step.episodes[0].total_reward;
      } else if (length < options_.longest_episode) {
        continue;
      } else if (options_.truncates) {
        collector.restart();
      } else {
        co_return finish(std::make_exception_ptr(make_error(
            Errc::failed,
            "an episode has not ended after {} steps. Give the task a time limit, such as "
            "--max-episode-steps N",
            length)));
      }
      if (video) co_await video->async_finish();
      video.reset();
      if (options_.on_episode) options_.on_episode(total);
      const std::lock_guard lock(mutex_);
      result_.returns.push_back(std::exchange(total, 0));
      result_.steps += std::exchange(length, 0);
    }
    finish();
  }

  Session session_;
  Model model_;
  EnvironmentSpec spec_;
  EvaluationOptions options_;
  std::vector<Value> fetches_;
  std::weak_ptr<SupervisorActor> team_;
  std::optional<Weights> weights_;
  std::atomic<Clock::Time> last_step_ = Clock::Time::min();
  std::mutex mutex_;
  Evaluation result_;
  std::exception_ptr failure_;
};

}  // namespace

double Evaluation::mean_return() const {
  return std::reduce(returns.begin(), returns.end()) / static_cast<double>(returns.size());
}

Task<Evaluation> async_evaluate(Parent parent, Session session, Model model, EnvironmentSpec spec,
                                EvaluationOptions options) {
  return evaluate_until({}, std::move(parent), std::move(session), std::move(model),
                        std::move(spec), std::move(options));
}

Evaluation evaluate(const Parent& parent, const Session& session, const Model& model,
                    const EnvironmentSpec& spec, const EvaluationOptions& options) {
  const auto evaluator = std::make_shared<Evaluator>(session, model, spec, options);
  const Supervisor team = evaluator->start(parent);
  try {
    team.join();
  } catch (const Error&) {
    return evaluator->result(std::current_exception());
  }
  return evaluator->result(nullptr);
}

}  // namespace troupe::rl

namespace troupe::detail {

Task<rl::Evaluation> evaluate_until(std::stop_token stop, Parent parent, Session session,
                                    rl::Model model, rl::EnvironmentSpec spec,
                                    rl::EvaluationOptions options) {
  const auto evaluator = std::make_shared<rl::Evaluator>(std::move(session), std::move(model),
                                                         std::move(spec), std::move(options));
  const Supervisor team = evaluator->start(parent);
  const std::stop_callback on_stop(std::move(stop),
                                   std::function([evaluator] { evaluator->finish(); }));
  const auto [error] = co_await team.async_join(asio::as_tuple(DefaultToken()));
  co_return evaluator->result(error);
}

}  // namespace troupe::detail
