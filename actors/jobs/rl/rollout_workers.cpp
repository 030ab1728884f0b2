#include "actors/jobs/rl/rollout_workers.hpp"

#include <troupe/ops.hpp>

#include "actors/core/supervision/worker.hpp"
#include "engine/tensor/fail.hpp"
#include "kernels/cpu/random.hpp"

namespace troupe::detail {
namespace {

std::string player_name(std::int64_t index) { return fmt::format("w{}", index); }

/// `options`, for something that the job has once.
template <class Options>
Options on_first_rank(Options options, const std::optional<Channel>& ranks) {
  if (!ranks) return options;
  options.name += " of " + ranks->name();
  options.rank = 0;
  return options;
}

}  // namespace

Record Delivery::pack() && {
  prepared.push_back(tensor(returns, {std::ssize(returns)}));
  prepared.push_back(tensor({worker, version}));
  return std::move(prepared);
}

Delivery Delivery::unpack(Record record) {
  const std::span<const std::int64_t> origin = record.back().values<std::int64_t>();
  const std::span<const double> returns = record[record.size() - 2].values<double>();
  return {
      origin[0], origin[1], {returns.begin(), returns.end()}, {record.begin(), record.end() - 2}};
}

Players::Players(const Supervisor& home, const Course& course, const Method& method,
                 const std::optional<SummaryWriter>& logs, const std::optional<Channel>& ranks)
    : course_(course),
      method_(method),
      publisher_(home, on_first_rank(rl::WeightPublisherOptions(), ranks)),
      deliveries_(home, on_first_rank(
                            QueueOptions{.capacity = method.traits().batch, .name = "trajectories"},
                            ranks)),
      draw_(course.scope.input("draw", i64, {})),
      choice_{course.model.policy.sample({course.options.seed, draw_})} {
  if (method.traits().needs_log_prob) choice_.push_back(course.model.policy.log_prob(choice_[0]));
  read_ = course.variables_behind(choice_);
  // Rounding down gives the learner's rank the fewest.
  const auto first_of = [&](int rank) {
    return course.options.workers * rank / (ranks ? ranks->size() : 1);
  };
  const int rank = ranks ? ranks->rank() : 0;
  for (int index = first_of(rank); index < first_of(rank + 1); ++index) {
    Seat& seat = seats_.emplace_back();
    seat.index = index;
    if (logs) seat.log = logs->run("workers/" + player_name(index));
  }
}

Task<> Players::start(Supervisor team, Supervisor workers, std::shared_ptr<void> owner,
                      std::int64_t steps) {
  first_step_ = steps;
  for (Seat& seat : seats_) {
    seat.draws = steps;
    if (seat.log) co_await seat.log->async_mark_start(steps + 1);
    workers.start(player_name(seat.index),
                  [this, &seat, owner](Worker self) { return live(std::move(self), seat); });
  }
  team.start("watchdog", [this, owner, path = workers.path()](Worker self) {
    return watch(std::move(self), path);
  });
}

// A supervisor's limit is on a rate, which an environment that is slow to fail never reaches.
Task<> Players::live(Worker self, Seat& seat) {
  try {
    co_await play(self, seat);
  } catch (...) {
    if (self.stop_requested() || seat.failures++ < course_.options.max_failed_rollouts) throw;
    deliveries_.close(blamed_on_worker(self.path(), std::current_exception()));
  }
}

Task<> Players::play(Worker self, Seat& seat) {
  const rl::AgentOptions& options = course_.options;
  // Every life of every worker, in every resume, plays other episodes.
  const std::uint64_t seed = kernels::random_below(
      {options.seed + 0x9E3779B97F4A7C15U, static_cast<std::uint64_t>(first_step_)},
      (self.restarts() * options.workers) + seat.index, std::uint64_t{1} << 31U);
  rl::Collector collector(self, course_.environment, options.environments, seed);
  while (true) {
    const rl::Weights weights = co_await publisher_.async_latest(seat.played_version);
    Feeds feeds = weights.feeds(read_);
    const rl::Trajectory trajectory = co_await roll_out(self, seat, collector, std::move(feeds));
    Delivery delivery{seat.index, weights.version};
    for (const rl::Episode& episode : trajectory.episodes)
      delivery.returns.push_back(episode.total_reward);
    delivery.prepared = co_await method_.prepare(trajectory, weights);
    // Logs come first, so that a checkpoint is never ahead of them.
    co_await log_episodes(seat, trajectory);
    Record packed = std::move(delivery).pack();
    try {
      co_await deliveries_.async_push(std::move(packed));
    } catch (const Error& error) {
      if (error.code() != Errc::closed) throw;
      co_return;
    }
    if (!trajectory.episodes.empty()) seat.failures = 0;
    if (method_.traits().is_synchronous) seat.played_version = weights.version;
  }
}

Task<rl::Trajectory> Players::roll_out(Worker self, Seat& seat, rl::Collector& collector,
                                       Feeds feeds) {
  const std::shared_ptr<void> however_it_ends(nullptr, [&](void*) { seat.stepping_since = idle; });
  seat.stepping_since = self.now();
  const rl::Policy choose = [&](const Tensor& observations) -> Task<Record> {
    seat.stepping_since.store(idle, std::memory_order_relaxed);
    Feeds all{{course_.model.observations, observations},
              {draw_, scalar((seat.draws++ * course_.options.workers) + seat.index)}};
    all.insert(all.end(), feeds.begin(), feeds.end());
    Record chosen = co_await course_.workers_session.async_run(std::move(all), choice_);
    seat.stepping_since.store(self.now(), std::memory_order_relaxed);
    co_return chosen;
  };
  try {
    co_return co_await collector.async_collect(course_.options.rollout_steps, choose);
  } catch (...) {
    if (seat.stepping_since.load() != idle && !self.stop_requested()) {
      const std::lock_guard lock(crashes_mutex_);
      crashes_ = {crashes_.count + 1, std::current_exception()};
    }
    throw;
  }
}

Players::Crashes Players::crashes() const {
  const std::lock_guard lock(crashes_mutex_);
  return crashes_;
}

// A worker's steps count as every worker's, so that its curve lines up with the learner's.
Task<> Players::log_episodes(Seat& seat, const rl::Trajectory& trajectory) const {
  const std::int64_t before = std::exchange(seat.steps, seat.steps + trajectory.rewards.size());
  if (!seat.log) co_return;
  for (const rl::Episode& episode : trajectory.episodes) {
    const std::int64_t step = first_step_ + ((before + episode.end + 1) * course_.options.workers);
    co_await seat.log->async_scalar("episode/return", episode.total_reward, step);
    co_await seat.log->async_scalar("episode/length", static_cast<double>(episode.length), step);
  }
}

Task<> Players::watch(Worker self, std::string workers_path) {
  const std::chrono::nanoseconds deadline = course_.options.step_deadline;
  while (true) {
    const Clock::Time now = self.now();
    std::chrono::nanoseconds longest{};
    for (const Seat& seat : seats_) {
      longest = std::max(longest, now - std::min(now, seat.stepping_since.load()));
      if (longest < deadline) continue;
      const Error late =
          make_error(Errc::deadline_exceeded, "its environment has not answered for {:g} s",
                     std::chrono::duration<double>(deadline).count());
      deliveries_.close(blamed_on_worker(workers_path + '/' + player_name(seat.index),
                                         std::make_exception_ptr(late)));
      co_return;
    }
    co_await self.async_sleep(deadline - longest);
  }
}

}  // namespace troupe::detail
