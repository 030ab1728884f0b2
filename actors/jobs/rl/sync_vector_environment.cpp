#include "actors/jobs/rl/sync_vector_environment.hpp"

#include "actors/jobs/rl/reused_tensor.hpp"
#include "actors/jobs/rl/spaces.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "kernels/core/bytes.hpp"

namespace troupe::detail {
namespace {

class SyncVectorEnvironment final : public rl::VectorEnvironment {
 public:
  SyncVectorEnvironment(const Worker& self, const rl::EnvironmentSpec& spec, std::int64_t count)
      : observation_(spec.observation),
        max_steps_(spec.max_episode_steps),
        subs_(count),
        action_(action_type(spec.actions)),
        observations_(rows_of(count, observation_)),
        earlier_observations_(rows_of(count, observation_)),
        rewards_({f32, {count}}),
        terminated_({boolean, {count}}),
        truncated_({boolean, {count}}) {
    for (SubEnvironment& sub : subs_) {
      sub.environment = spec.make(self);
      if (!sub.environment) fail(Errc::invalid_argument, "\"{}\" was made null", spec.name);
    }
  }

  Task<Tensor> reset(std::uint64_t seed) override {
    const std::span<std::byte> rows = observations_.rewrite<std::byte>();
    for (std::size_t i = 0; i < subs_.size(); ++i) {
      subs_[i].steps = 0;
      put_row(co_await subs_[i].environment->reset(seed + i), i, rows);
    }
    co_return observations_.get();
  }

  Task<rl::VectorStep> step(Tensor actions) override {
    std::swap(observations_, earlier_observations_);  // The caller still holds those.
    const std::span<std::byte> rows = observations_.rewrite<std::byte>();
    const std::span<float> rewards = rewards_.rewrite<float>();
    const std::span<bool> terminated = terminated_.rewrite<bool>();
    const std::span<bool> truncated = truncated_.rewrite<bool>();
    const std::span<const std::byte> chosen = actions.bytes();
    rl::VectorStep all;
    bool has_ends = false;
    for (std::size_t i = 0; i < subs_.size(); ++i) {
      const std::span<std::byte> action = action_.rewrite<std::byte>();
      kernels::copy_bytes(chosen.subspan(i * action.size(), action.size()), action.data());
      const rl::Step step = co_await subs_[i].environment->step(action_.get());
      put_row(step.observation, i, rows);
      rewards[i] = static_cast<float>(step.reward);
      terminated[i] = step.terminated;
      truncated[i] = ++subs_[i].steps == max_steps_ || step.truncated;
      has_ends |= terminated[i] || truncated[i];
      for (const auto& [name, number] : step.info) all.infos[name] += {number, 1};
    }
    if (has_ends) {
      all.next_observations = observations_.get();
      const std::span<std::byte> firsts = observations_.rewrite<std::byte>();
      kernels::copy_bytes(rows, firsts.data());
      for (std::size_t i = 0; i < subs_.size(); ++i) {
        if (!terminated[i] && !truncated[i]) continue;
        subs_[i].steps = 0;
        put_row(co_await subs_[i].environment->reset(std::nullopt), i, firsts);
      }
    }
    all.observations = observations_.get();
    all.rewards = rewards_.get();
    all.terminated = terminated_.get();
    all.truncated = truncated_.get();
    co_return all;
  }

  Task<Tensor> render() override { return subs_[0].environment->render(); }

 private:
  struct SubEnvironment {
    std::unique_ptr<rl::Environment> environment;
    std::int64_t steps = 0;
  };

  /// The collector checks the numbers, for all rows at once.
  void put_row(const Tensor& observation, std::size_t row, std::span<std::byte> rows) const {
    require_type("the environment's observation", observation, observation_);
    const std::span<const std::byte> bytes = observation.bytes();
    kernels::copy_bytes(bytes, rows.data() + (row * bytes.size()));
  }

  TensorType observation_;
  std::optional<std::int64_t> max_steps_;
  std::vector<SubEnvironment> subs_;
  ReusedTensor action_;
  ReusedTensor observations_;
  ReusedTensor earlier_observations_;
  ReusedTensor rewards_;
  ReusedTensor terminated_;
  ReusedTensor truncated_;
};

}  // namespace

std::unique_ptr<rl::VectorEnvironment> make_sync_vector_environment(const Worker& self,
                                                                    const rl::EnvironmentSpec& spec,
                                                                    std::int64_t count) {
  return std::make_unique<SyncVectorEnvironment>(self, spec, count);
}

}  // namespace troupe::detail

namespace troupe::rl {

Task<Tensor> Environment::render() {
  detail::fail(Errc::unsupported, "the environment cannot render");
}

Task<Tensor> VectorEnvironment::render() {
  detail::fail(Errc::unsupported, "the environments cannot render");
}

}  // namespace troupe::rl
