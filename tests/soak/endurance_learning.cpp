#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <future>

#include <troupe/nn.hpp>
#include <troupe/ops.hpp>
#include <troupe/rl/agent.hpp>
#include <troupe/training.hpp>

#include "tests/soak/endurance.hpp"
#include "tests/support/ops.hpp"

// Trainings and agents: one of each that lasts the whole run, and others that are made in each
// round, and made again from their checkpoints whenever they crash as a whole.
namespace troupe::endurance {
namespace {

constexpr std::int64_t steps_in_epoch = 4;
constexpr std::int64_t episode_steps = 5;
constexpr std::int64_t for_ever = std::int64_t{1} << 50;

Tensor waves(const Shape& shape) {
  return Tensor::generate<float>(shape, [](auto out) {
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = std::sin(static_cast<float>(i * i));
  });
}

/// A small network, each of whose runs calls `effect`.
Training make_training(const Runtime& runtime, const Graph& graph, std::function<void()> effect,
                       TrainingOptions options) {
  const Value x = graph.input("x", f32, {any_dim, 8});
  const Value y = graph.input("y", f32, {any_dim, 1});
  const Value hidden = tanh(nn::Dense(graph.scope("a"), 8, 16)(test::tap(x, std::move(effect))));
  const Value loss = mse_loss(nn::Dense(graph.scope("b"), 16, 1)(hidden), y);
  const Pipeline batches = Pipeline::rows({waves({45, 8}), waves({45, 1})}).shuffle(45).batch(12);
  options.workers = 3;
  options.log_every = 1;
  return {runtime, graph, {.inputs = {x, y}, .loss = loss}, batches, std::move(options)};
}

/// Each step pays 1, so the return shows an episode that a crash has cut or doubled.
class ConstantReward final : public rl::Environment {
 public:
  explicit ConstantReward(CrashPoint& crash_point) : crash_point_(crash_point) {}

  Task<Tensor> reset(std::optional<std::uint64_t> /*seed*/) override { co_return observe(); }
  Task<rl::Step> step(Tensor /*action*/) override {
    const rl::Step result{observe(), 1};
    co_return result;
  }

 private:
  Tensor observe() const {
    crash_point_.pass();
    return waves({4});
  }

  CrashPoint& crash_point_;
};

rl::Agent make_agent(const Runtime& runtime, CrashPoint& crash_point, rl::AgentOptions options) {
  const rl::EnvironmentSpec spec{.name = "constant-reward",
                                 .observation = {f32, {4}},
                                 .actions = rl::Discrete{2},
                                 .max_episode_steps = episode_steps,
                                 .make = [&crash_point](const Worker&) {
                                   return std::make_unique<ConstantReward>(crash_point);
                                 }};
  options.workers = 3;
  options.environments = 2;
  options.rollout_steps = 6;
  options.log_every = 1;
  options.max_failed_rollouts = 1000;
  const Graph graph;
  return {runtime, graph, rl::mlp(graph, spec, {.hidden = {8}}), spec, std::move(options)};
}

/// Returns how many points of `tag` there are, which must be `count`, at rising steps.
std::int64_t require_logged(const fs::path& logdir, const std::string& tag, std::int64_t count) {
  LoggedRun run = read_logged_run(logdir);
  const std::vector<std::int64_t> steps = steps_of(run.scalars[tag]);
  require(run.damage.empty() && std::ssize(steps) == count &&
              std::ranges::adjacent_find(steps, std::greater_equal()) == steps.end(),
          fmt::format("{} has {} points of {}, and not {} that rise", logdir.string(), steps.size(),
                      tag, count));
  return count;
}

std::int64_t require_whole_episodes(const rl::AgentStatus& status, const fs::path& logdir) {
  require(status.mean_return == episode_steps, "an agent counted a broken episode");
  return require_logged(logdir, "lag/max", status.version);
}

/// Calls `attempt` until no injected crash ends it.
void retry_after_crashes(const std::function<void()>& attempt) {
  while (true) {
    try {
      attempt();
      return;
    } catch (const Error& error) {
      if (!is_injected(error)) throw;
    }
  }
}

/// Starts a training or an agent. When the job ends, any wait for the end of its round ends too.
template <class Status, class Job>
std::future<Status> launch(const Job& job, const RoundQuota& quota) {
  auto promise = std::make_shared<std::promise<Status>>();
  job.async_run([promise, &quota](std::exception_ptr error, Status status) {
    quota.abandon(error);
    error ? promise->set_exception(error) : promise->set_value(std::move(status));
  });
  return promise->get_future();
}

class LongLearning final : public Workload {
 public:
  explicit LongLearning(const SoakContext& context)
      : directory_(context.directory / "long"),
        ops_(context.seed + 1, 20),
        environments_(context.seed + 2, 60),
        steps_(context.runtime, steps_in_epoch),
        updates_(context.runtime, 3),
        training_(make_training(
            context.runtime, graph_, [this] { ops_.pass(); },
            {.epochs = for_ever,
             .logdir = directory_ / "training",
             .after_step = [this](const TrainingStatus&) { return steps_.take(); },
             .supervisor = always_restarting("long-training", Strategy::one_for_all)})),
        agent_(
            make_agent(context.runtime, environments_,
                       {.algorithm = rl::Impala{},
                        .max_steps = for_ever,
                        .logdir = directory_ / "agent",
                        .checkpoint_every = 500,
                        .after_update = [this](const rl::AgentStatus&) { return updates_.take(); },
                        .supervisor = always_restarting("long-agent")})),
        trained_(launch<TrainingStatus>(training_, steps_)),
        played_(launch<rl::AgentStatus>(agent_, updates_)) {}

  void round(std::int64_t /*number*/) override {
    steps_.begin();
    updates_.begin();
    steps_.await_end();
    updates_.await_end();
  }

  void finish(Report& report) override {
    training_.request_stop();
    agent_.request_stop();
    steps_.begin();
    updates_.begin();
    const std::int64_t steps = trained_.get().step;
    const Variable applied = graph_.find_variable("optimizer/steps");
    require(training_.session().variables().read(applied).item<std::int64_t>() == steps,
            "the long training lost or repeated an update");
    report.counts["training_steps"] += require_logged(directory_ / "training", "loss/train", steps);
    report.counts["agent_updates"] += require_whole_episodes(played_.get(), directory_ / "agent");
    report.counts["crashes_of_training_ops"] += ops_.hits();
    report.counts["crashes_of_environments"] += environments_.hits();
  }

 private:
  fs::path directory_;
  CrashPoint ops_;
  CrashPoint environments_;
  RoundQuota steps_;
  RoundQuota updates_;
  Graph graph_;
  Training training_;
  rl::Agent agent_;
  std::future<TrainingStatus> trained_;
  std::future<rl::AgentStatus> played_;
};

class ShortTrainings final : public Workload {
 public:
  explicit ShortTrainings(const SoakContext& context)
      : runtime_(context.runtime),
        logdir_(context.directory / "training"),
        ops_(context.seed + 3, 20),
        jobs_(context.seed + 4, 8),
        unbroken_(train([] {}, {})) {}

  void round(std::int64_t number) override {
    const TrainingOptions options{
        .logdir = logdir_,
        .checkpoint_every = 3,
        .after_step = [this](const TrainingStatus&) { jobs_.pass(); },
        .supervisor = always_restarting("training", static_cast<Strategy>(number % 3))};
    NamedTensors weights;
    retry_after_crashes([&] { weights = train([this] { ops_.pass(); }, options); });
    for (const auto& [name, wanted] : unbroken_) {
      require(std::ranges::equal(weights.at(name).bytes(), wanted.bytes()),
              name + " is not that of an unbroken training");
    }
    steps_ += require_logged(logdir_, "loss/train", epochs * steps_in_epoch);
    fs::remove_all(logdir_);
  }

  void finish(Report& report) override {
    report.counts["training_steps"] += steps_;
    report.counts["crashes_of_training_ops"] += ops_.hits();
    report.counts["crashes_of_trainings"] += jobs_.hits();
  }

 private:
  static constexpr std::int64_t epochs = 2;

  NamedTensors train(std::function<void()> effect, TrainingOptions options) const {
    const Graph graph;
    options.epochs = epochs;
    const Training training = make_training(runtime_, graph, std::move(effect), std::move(options));
    training.run();
    return training.session().variables().snapshot(graph.variables());
  }

  const Runtime& runtime_;
  fs::path logdir_;
  CrashPoint ops_;
  CrashPoint jobs_;
  NamedTensors unbroken_;
  std::int64_t steps_ = 0;
};

class ShortAgents final : public Workload {
 public:
  explicit ShortAgents(const SoakContext& context)
      : runtime_(context.runtime),
        logdir_(context.directory / "agent"),
        environments_(context.seed + 5, 60),
        jobs_(context.seed + 6, 8) {}

  void round(std::int64_t number) override {
    const std::array<rl::Algorithm, 3> algorithms{rl::Ppo{.epochs = 2}, rl::Impala{}, rl::A3c{}};
    const rl::AgentOptions options{
        .algorithm = algorithms.at(number % 3),
        .max_steps = 108,
        .logdir = logdir_,
        .checkpoint_every = 50,
        .after_update = [this](const rl::AgentStatus&) { jobs_.pass(); },
        .supervisor = always_restarting("agent", static_cast<Strategy>(number / 3 % 3))};
    rl::AgentStatus status;
    retry_after_crashes([&] { status = make_agent(runtime_, environments_, options).run(); });
    updates_ += require_whole_episodes(status, logdir_);
    fs::remove_all(logdir_);
  }

  void finish(Report& report) override {
    report.counts["agent_updates"] += updates_;
    report.counts["crashes_of_environments"] += environments_.hits();
    report.counts["crashes_of_agents"] += jobs_.hits();
  }

 private:
  const Runtime& runtime_;
  fs::path logdir_;
  CrashPoint environments_;
  CrashPoint jobs_;
  std::int64_t updates_ = 0;
};

}  // namespace

void add_learning(Workloads& workloads, const SoakContext& context) {
  workloads.push_back(std::make_unique<LongLearning>(context));
  workloads.push_back(std::make_unique<ShortTrainings>(context));
  workloads.push_back(std::make_unique<ShortAgents>(context));
}

}  // namespace troupe::endurance
