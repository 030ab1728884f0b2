#include "actors/jobs/rl/sync_vector_environment.hpp"

#include "actors/jobs/rl/spaces.hpp"
#include "engine/memory/ledger.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"
#include "kernels/core/bytes.hpp"

namespace troupe::detail {
namespace {

class SyncVectorEnvironment final : public rl::VectorEnvironment {
 public:
  SyncVectorEnvironment(const Worker& self, const rl::EnvironmentSpec& spec, std::int64_t count)
      : observation_(spec.observation), max_steps_(spec.max_episode_steps), subs_(count) {
    for (SubEnvironment& sub : subs_) {
      sub.environment = spec.make(self);
      if (!sub.environment) fail(Errc::invalid_argument, "\"{}\" was made null", spec.name);
    }
  }

  Task<Tensor> reset(std::uint64_t seed) override {
    for (SubEnvironment& sub : subs_) {
      sub.steps = 0;
      sub.last.observation = co_await sub.environment->reset(seed++);
    }
    co_return observations();
  }

  Task<rl::VectorStep> step(Tensor actions) override {
    const TensorType action{actions.dtype(), sub_shape(actions.shape(), 1, actions.shape().rank())};
    const std::byte* next_action = actions.bytes().data();
    for (SubEnvironment& sub : subs_) {
      Tensor own = copy_to_tensor(action, next_action, nullptr, {});
      next_action += action.bytes();
      sub.last = co_await sub.environment->step(std::move(own));
      sub.last.truncated |= ++sub.steps == max_steps_;
    }
    rl::VectorStep all{observations(), column<float>(&rl::Step::reward),
                       column<bool>(&rl::Step::terminated), column<bool>(&rl::Step::truncated)};
    for (SubEnvironment& sub : subs_) {
      for (const auto& [name, number] : sub.last.info) {
        rl::InfoTotal& total = all.infos[name];
        total = {total.sum + number, total.count + 1};
      }
      if (!sub.last.terminated && !sub.last.truncated) continue;
      all.next_observations = all.observations;
      sub.steps = 0;
      sub.last.observation = co_await sub.environment->reset(std::nullopt);
    }
    if (all.next_observations) all.observations = observations();
    co_return all;
  }

  Task<Tensor> render() override { return subs_[0].environment->render(); }

 private:
  struct SubEnvironment {
    std::unique_ptr<rl::Environment> environment;
    rl::Step last;
    std::int64_t steps = 0;
  };

  template <class T, class Field>
  Tensor column(Field field) const {
    return Tensor::generate<T>({std::ssize(subs_)}, [&](std::span<T> out) {
      for (std::size_t i = 0; i < out.size(); ++i) out[i] = static_cast<T>(subs_[i].last.*field);
    });
  }

  Tensor observations() const {
    Tensor all =
        allocate_tensor({observation_.dtype, with_rows(std::ssize(subs_), observation_.shape)});
    auto* out = static_cast<std::byte*>(mutable_data(all));
    for (const SubEnvironment& sub : subs_) {
      require_usable("the environment's observation", sub.last.observation, observation_);
      out = kernels::copy_bytes(sub.last.observation.bytes(), out);
    }
    return all;
  }

  TensorType observation_;
  std::optional<std::int64_t> max_steps_;
  std::vector<SubEnvironment> subs_;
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
