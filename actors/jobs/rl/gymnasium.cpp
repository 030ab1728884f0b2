#include <atomic>
#include <boost/asio/as_tuple.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/write.hpp>
#include <cstdlib>

#include <troupe/rl/tasks.hpp>

#include "actors/core/supervision/worker.hpp"
#include "actors/jobs/rl/child_process.hpp"
#include "actors/jobs/rl/gym_adapter.hpp"
#include "actors/jobs/rl/gym_description.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"

// gym_adapter.py describes the protocol.
namespace troupe::rl {

using namespace detail;

namespace {

/// Runs gym_adapter.py in a child process, and exchanges messages with it.
class Adapter {
 public:
  Adapter(const Worker& self, const GymnasiumOptions& options, const std::string& id,
          std::int64_t count)
      : self_(self),
        id_(id),
        python_(options.python),
        child_(std::make_shared<ChildProcess>(
            WorkerActor::of(self).host()->scheduler,
            std::vector<std::string>{python_, "-c", gym_adapter, id, std::to_string(count),
                                     std::to_string(options.max_episode_steps.value_or(0))})) {}

  /// Sends `request`, which may be empty, and gives an answer of at most `limit` bytes.
  Task<std::string> exchange(std::string request, std::size_t limit) {
    co_await check(
        co_await asio::async_write(child_->socket(), asio::buffer(request), without_throwing));
    std::array<std::uint64_t, 2> header{};
    co_await check(
        co_await asio::async_read(child_->socket(), asio::buffer(header), without_throwing));
    const auto [has_failed, size] = header;
    if (size > std::max(limit, longest_text)) refuse_size(size);
    std::string answer(size, '\0');
    co_await check(
        co_await asio::async_read(child_->socket(), asio::buffer(answer), without_throwing));
    if (has_failed != 0) fail(Errc::failed, "Gymnasium's \"{}\", in {}: {}", id_, python_, answer);
    co_return answer;
  }

  [[noreturn]] void refuse_size(std::size_t size) const {
    fail(Errc::bad_format, "Gymnasium's \"{}\" sent {} bytes, which does not fit its spaces", id_,
         size);
  }

 private:
  static constexpr std::size_t longest_text = std::size_t{16} << 20U;
  static constexpr auto without_throwing = asio::as_tuple(asio::use_awaitable);

  Task<> check(std::tuple<boost::system::error_code, std::size_t> transfer) {
    const boost::system::error_code error = std::get<0>(transfer);
    if (!error) co_return;
    if (error == asio::error::operation_aborted) std::rethrow_exception(cancelled_error());
    const auto ask = [child = child_] { return child->describe_exit(); };
    const std::string ending = co_await self_.async_run_blocking(ask);
    fail(Errc::failed, "the process of Gymnasium's \"{}\", {}, {}", id_, python_, ending);
  }

  Worker self_;
  std::string id_;
  std::string python_;
  std::shared_ptr<ChildProcess> child_;
};

class GymEnvironments final : public VectorEnvironment {
 public:
  GymEnvironments(Adapter adapter, std::string description, const TensorType& observations)
      : adapter_(std::move(adapter)),
        description_(std::move(description)),
        observations_(observations) {}

  Task<Tensor> reset(std::uint64_t seed) override {
    if (!description_.empty()) {
      const std::string own = co_await adapter_.exchange(std::string(), 0);
      if (own != description_)
        fail(Errc::failed, "the environment's spaces differ in each process");
      description_.clear();
    }
    const std::string answer = co_await ask('R', std::as_bytes(std::span(&seed, 1)));
    std::string_view rest = answer;
    Tensor observations = take(rest, observations_);
    if (!rest.empty()) adapter_.refuse_size(answer.size());
    co_return observations;
  }

  Task<VectorStep> step(Tensor actions) override {
    const std::string answer = co_await ask('S', actions.bytes());
    std::string_view rest = answer;
    const Shape each{observations_.shape[0]};
    VectorStep step;
    step.rewards = take(rest, {f32, each});
    step.terminated = take(rest, {boolean, each});
    step.truncated = take(rest, {boolean, each});
    step.observations = take(rest, observations_);
    if (!rest.empty()) {
      step.next_observations = take(rest, observations_);
      step.episode_returns = take(rest, {f64, each});
      step.episode_lengths = take(rest, {i64, each});
    }
    if (!rest.empty()) adapter_.refuse_size(answer.size());
    co_return step;
  }

 private:
  Task<std::string> ask(char kind, std::span<const std::byte> body) {
    // An environment's reward, two flags, and its episode's return and length.
    constexpr std::int64_t besides_observations =
        sizeof(float) + (2 * sizeof(bool)) + sizeof(double) + sizeof(std::int64_t);
    return adapter_.exchange(
        kind + std::string(reinterpret_cast<const char*>(body.data()), body.size()),
        (besides_observations * observations_.shape[0]) + (2 * observations_.bytes()));
  }

  Tensor take(std::string_view& rest, const TensorType& type) const {
    if (std::ssize(rest) < type.bytes()) adapter_.refuse_size(rest.size());
    Tensor taken = copy_to_tensor(type, rest.data(), nullptr, {});
    rest.remove_prefix(type.bytes());
    return taken;
  }

  Adapter adapter_;
  std::string description_;  // The first answer that is expected. Cleared once it has been checked.
  TensorType observations_;
};

std::string interpreter(const GymnasiumOptions& options) {
  if (!options.python.empty()) return options.python;
  const char* chosen = std::getenv("TROUPE_PYTHON");
  return chosen != nullptr && *chosen != '\0' ? chosen : "python3";
}

/// Starts an adapter only to get its first answer, which describes the environment's spaces.
std::string describe(const Runtime& runtime, const std::string& id,
                     const GymnasiumOptions& options) {
  std::string description;
  std::exception_ptr failure;
  std::atomic<bool> is_late = false;
  const Supervisor supervisor(runtime, {.name = "gymnasium"});
  const auto watchdog = [&](Worker self) -> Task<> {
    co_await self.async_sleep(options.start_deadline);
    is_late = true;
    supervisor.request_stop();
  };
  const auto probe = [&](Worker self) -> Task<> {
    try {
      supervisor.start("watchdog", watchdog, {.restart = Restart::temporary});
      Adapter adapter(self, options, id, 1);
      description = co_await adapter.exchange(std::string(), 0);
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
         std::chrono::duration<double>(options.start_deadline).count());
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
  const std::string description = describe(runtime, id, chosen);
  EnvironmentSpec spec = spaces_described_by(description);
  spec.name = id;
  spec.make_vector = [=, one = spec.observation](const Worker& self, std::int64_t count) {
    return std::make_unique<GymEnvironments>(Adapter(self, chosen, id, count), description,
                                             TensorType{one.dtype, with_rows(count, one.shape)});
  };
  return spec;
}

}  // namespace troupe::rl
