#include <atomic>
#include <cstdlib>
#include <cstring>

#include <troupe/rl/tasks.hpp>
#include <troupe/supervisor.hpp>

#include "actors/core/supervision/worker.hpp"
#include "actors/jobs/rl/gym_description.hpp"
#include "actors/jobs/rl/gym_process.hpp"
#include "actors/jobs/rl/spaces.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::rl {

using namespace detail;

namespace {

class GymEnvironments final : public VectorEnvironment {
 public:
  GymEnvironments(const Worker& self, const EnvironmentSpec& spec, std::string description,
                  const GymConnector& connect, std::int64_t count)
      : connection_(connect(self, count, memory_)),
        description_(std::move(description)),
        actions_{actions_type(spec.actions, count)},
        rewards_{{f32, {count}}},
        terminated_{{boolean, {count}}},
        truncated_{{boolean, {count}}},
        returns_{{f64, {count}}},
        lengths_{{i64, {count}}},
        observations_{rows_of(count, spec.observation)},
        finals_(observations_) {}

  Task<Tensor> reset(std::uint64_t seed) override {
    const std::string description = co_await connection_->ask(GymRequest::reset, seed);
    if (description != description_)
      fail(Errc::failed, "the environment's spaces differ each time that it is made");
    if (actions_.start == nullptr) map_arrays();
    co_return observations_.copy();
  }

  Task<VectorStep> step(Tensor actions) override {
    if (actions_.start == nullptr) fail(Errc::invalid_argument, "a step needs a reset before it");
    require_type("the tensor of actions", actions, actions_.type);
    std::ranges::copy(actions.bytes(), actions_.start);
    const std::string infos = co_await connection_->ask(GymRequest::step, 0);
    VectorStep step{.observations = observations_.copy(),
                    .rewards = rewards_.copy(),
                    .terminated = terminated_.copy(),
                    .truncated = truncated_.copy(),
                    .infos = infos_described_by(infos)};
    add_endings(step);
    co_return step;
  }

  Task<Tensor> render() override {
    co_return frame_described_by(co_await connection_->ask(GymRequest::render, 0));
  }

 private:
  struct SharedArray {
    Tensor copy() const { return copy_to_tensor(type, start, nullptr, {}); }

    TensorType type;
    std::byte* start = nullptr;
  };

  /// The layout is that of troupe_gym/exchange.py.
  void map_arrays() {
    constexpr Index alignment = 64;
    const std::span<std::byte> memory = memory_->map();
    const std::array arrays{&actions_, &rewards_, &terminated_,   &truncated_,
                            &returns_, &lengths_, &observations_, &finals_};
    std::vector<Index> offsets{0};
    for (const SharedArray* array : arrays)
      offsets.push_back((offsets.back() + array->type.bytes() + alignment - 1) & -alignment);
    if (offsets.back() != std::ssize(memory))
      fail(Errc::bad_format, "the adapter's shared memory does not fit its spaces");
    for (std::size_t i = 0; i < arrays.size(); ++i) arrays[i]->start = memory.data() + offsets[i];
  }

  /// The adapter writes a row of the final observations only where an episode has ended.
  void add_endings(VectorStep& step) const {
    const std::span<const bool> terminated = step.terminated.values<bool>();
    const std::span<const bool> truncated = step.truncated.values<bool>();
    const auto has_ended = [&](std::size_t i) { return terminated[i] || truncated[i]; };
    if (std::ranges::count(terminated, true) + std::ranges::count(truncated, true) == 0) return;
    step.episode_returns = returns_.copy();
    step.episode_lengths = lengths_.copy();
    step.next_observations = allocate_tensor(finals_.type);
    auto* rows = static_cast<std::byte*>(mutable_data(step.next_observations));
    const std::size_t size = finals_.type.bytes() / terminated.size();
    for (std::size_t i = 0; i < terminated.size(); ++i) {
      const SharedArray& source = has_ended(i) ? finals_ : observations_;
      std::memcpy(rows + (i * size), source.start + (i * size), size);
    }
  }

  std::shared_ptr<MemoryFile> memory_ = std::make_shared<MemoryFile>();
  std::unique_ptr<GymConnection> connection_;
  std::string description_;  // What each reset must answer.
  SharedArray actions_, rewards_, terminated_, truncated_, returns_, lengths_, observations_,
      finals_;
};

std::string interpreter(const GymnasiumOptions& options) {
  if (!options.python.empty()) return options.python;
  const char* chosen = std::getenv("TROUPE_PYTHON");
  return chosen != nullptr && *chosen != '\0' ? chosen : "python3";
}

/// Starts an adapter only to reset it, since the answer describes the environment's spaces.
std::string describe(const Runtime& runtime, const std::string& id, const GymConnector& connect,
                     std::chrono::nanoseconds deadline) {
  std::string description;
  std::exception_ptr failure;
  std::atomic<bool> is_late = false;
  const Supervisor supervisor(runtime, {.name = "gymnasium"});
  const auto watchdog = [&](Worker self) -> Task<> {
    co_await self.async_sleep(deadline);
    is_late = true;
    supervisor.request_stop();
  };
  const auto probe = [&](Worker self) -> Task<> {
    try {
      supervisor.start("watchdog", watchdog, {.restart = Restart::temporary});
      const std::unique_ptr<GymConnection> connection =
          connect(self, 1, std::make_shared<MemoryFile>());
      description = co_await connection->ask(GymRequest::reset, 0);
    } catch (...) {
      if (!is_late) failure = std::current_exception();
    }
    supervisor.request_stop();
  };
  supervisor.start("probe", probe, {.restart = Restart::temporary});
  supervisor.join();
  if (failure) std::rethrow_exception(failure);
  if (description.empty()) {
    fail(Errc::deadline_exceeded, "Gymnasium's \"{}\" has not started in {:g} s", id,
         std::chrono::duration<double>(deadline).count());
  }
  return description;
}

}  // namespace

EnvironmentSpec gymnasium(const Runtime& runtime, const std::string& id,
                          const GymnasiumOptions& options) {
  if (host_of(runtime)->scheduler->owns_current_thread())
    fail(Errc::would_deadlock, "rl::gymnasium blocks, so it needs a thread of your own");
  if (options.max_episode_steps.value_or(1) < 1 || options.start_deadline.count() <= 0)
    fail(Errc::invalid_argument, "max_episode_steps and start_deadline must be above 0");
  GymnasiumOptions chosen = options;
  chosen.python = interpreter(options);
  const GymConnector connect = gym_processes(id, chosen);
  return gym_environments(id, describe(runtime, id, connect, options.start_deadline), connect);
}

}  // namespace troupe::rl

namespace troupe::detail {

rl::EnvironmentSpec gym_environments(std::string name, std::string description,
                                     GymConnector connect) {
  rl::EnvironmentSpec spec = spaces_described_by(description);
  spec.name = std::move(name);
  spec.make_vector = [spaces = spec, description = std::move(description),
                      connect = std::move(connect)](const Worker& self, std::int64_t count) {
    return std::make_unique<rl::GymEnvironments>(self, spaces, description, connect, count);
  };
  return spec;
}

}  // namespace troupe::detail
