#include <troupe/rl/tasks.hpp>

#include "actors/jobs/rl/drawings.hpp"
#include "actors/jobs/rl/reused_tensor.hpp"
#include "engine/rl/classic_control.hpp"
#include "engine/tensor/fail.hpp"
#include "kernels/cpu/random.hpp"

namespace troupe::rl {

using namespace detail;

namespace {

template <class Dynamics, class Action>
class ClassicControl final : public Environment {
 public:
  static EnvironmentSpec spec(std::string_view name, ActionSpace actions, std::int64_t steps,
                              double threshold, double frames_per_second) {
    return {.name = std::string(name),
            .observation = {f32, {std::ssize(Dynamics().observe())}},
            .actions = std::move(actions),
            .max_episode_steps = steps,
            .reward_threshold = threshold,
            .frames_per_second = frames_per_second,
            .make = [](const Worker&) { return std::make_unique<ClassicControl>(); }};
  }

  Task<Tensor> reset(std::optional<std::uint64_t> seed) override {
    stream_ = seed ? kernels::RandomStream{*seed, 0}
                   : kernels::RandomStream{stream_.seed, stream_.draw + 1};
    auto& state = dynamics_.state;
    kernels::fill_random(kernels::Distribution::uniform, stream_, f64, state.data(),
                         {0, std::ssize(state)});
    for (std::size_t i = 0; i < state.size(); ++i)
      state[i] = ((2 * state[i]) - 1) * Dynamics::start_bounds[i];
    co_return observe();
  }

  Task<rl::Step> step(Tensor action) override {
    const StepResult payoff = dynamics_.step(action.item<Action>());
    co_return rl::Step{observe(), payoff.reward, payoff.terminated};
  }

  Task<Tensor> render() override { co_return draw(dynamics_); }

 private:
  Tensor observe() {
    std::ranges::copy(dynamics_.observe(), observation_.rewrite<float>().begin());
    return observation_.get();
  }

  Dynamics dynamics_;
  ReusedTensor observation_{{f32, {std::ssize(dynamics_.observe())}}};
  kernels::RandomStream stream_;
};

}  // namespace

EnvironmentSpec builtin(std::string_view name) {
  if (name == "CartPole-v1")
    return ClassicControl<CartPole, std::int64_t>::spec(name, Discrete{2}, 500, 475, 50);
  if (name == "Acrobot-v1")
    return ClassicControl<Acrobot, std::int64_t>::spec(name, Discrete{3}, 500, -100, 15);
  if (name == "Pendulum-v1") {
    // Gymnasium gives it no threshold. A perfect policy gets about -150.
    return ClassicControl<Pendulum, float>::spec(
        name, Box{{-Pendulum::max_torque}, {Pendulum::max_torque}}, 200, -200, 30);
  }
  fail(Errc::not_found,
       "\"{}\" is not built in. CartPole-v1, Pendulum-v1 and Acrobot-v1 are, and Gymnasium has "
       "others",
       name);
}

}  // namespace troupe::rl
