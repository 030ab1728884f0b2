// example-mujoco examples/mujoco_arm.xml
//
// Steps MuJoCo from C++, with no Python in between: an arm learns to reach a target, with SAC. All
// environments share one mjModel, which is only read, and each has its own mjData. A step takes
// microseconds, so it runs on the worker itself, and needs no BlockingPool.
#include <mujoco/mujoco.h>

#include <cmath>
#include <iostream>
#include <numbers>
#include <random>

#include <troupe/rl.hpp>

using namespace troupe;

class Arm : public rl::Environment {
 public:
  explicit Arm(std::shared_ptr<const mjModel> model)
      : model_(std::move(model)), data_(mj_makeData(model_.get()), mj_deleteData) {}

  Task<Tensor> reset(std::optional<std::uint64_t> seed) override {
    if (seed) random_.seed(*seed);
    std::uniform_real_distribution<double> angle(-std::numbers::pi, std::numbers::pi);
    std::uniform_real_distribution<double> place(-0.3, 0.3);
    mj_resetData(model_.get(), data_.get());
    for (const int i : {0, 1}) {
      data_->qpos[i] = angle(random_);
      data_->mocap_pos[i] = place(random_);
    }
    mj_kinematics(model_.get(), data_.get());
    co_return observe();
  }

  Task<rl::Step> step(Tensor torques) override {
    std::ranges::copy(torques.values<float>(), data_->ctrl);
    for (int i = 0; i < 3; ++i) mj_step(model_.get(), data_.get());
    mj_kinematics(model_.get(), data_.get());  // mj_step leaves the hand's position one step old.
    const double distance = std::hypot(offset(0), offset(1));
    co_return rl::Step{
        .observation = observe(), .reward = -distance, .info = {{"distance", distance}}};
  }

 private:
  /// From the hand to the target.
  double offset(int axis) const { return data_->mocap_pos[axis] - data_->site_xpos[axis]; }

  Tensor observe() const {
    const mjtNum* angles = data_->qpos;
    return tensor({std::cos(angles[0]), std::sin(angles[0]), std::cos(angles[1]),
                   std::sin(angles[1]), data_->qvel[0] / 10, data_->qvel[1] / 10, 3 * offset(0),
                   3 * offset(1)})
        .cast(f32);
  }

  std::shared_ptr<const mjModel> model_;
  std::unique_ptr<mjData, void (*)(mjData*)> data_;
  std::mt19937_64 random_;
};

int main(int argc, char** argv) {
  std::array<char, 1000> error{"usage: example-mujoco examples/mujoco_arm.xml"};
  const std::shared_ptr<mjModel> model(
      argc == 2 ? mj_loadXML(argv[1], nullptr, error.data(), error.size()) : nullptr,
      mj_deleteModel);
  if (!model) {
    std::cerr << error.data() << '\n';
    return 2;
  }
  if (model->nq != 2 || model->nu != 2 || model->nsite < 1 || model->nmocap < 1) {
    std::cerr << argv[1] << " needs two joints with motors, a site and a mocap body\n";
    return 2;
  }
  const rl::EnvironmentSpec reach{
      .name = "reach",
      .observation = {f32, {8}},
      .actions = rl::Box{.low = {-1, -1}, .high = {1, 1}},
      .max_episode_steps = 40,
      .make = [model](const Worker&) { return std::make_unique<Arm>(model); }};

  const Runtime runtime;
  const Graph graph;
  const rl::Agent agent(
      runtime, graph, rl::mlp(graph, reach, {.heads = rl::Heads::policy_and_critics}), reach,
      {.algorithm = rl::Sac{.replay = {.minibatch = 128, .updates_per_step = 0.25}},
       .optimizer = optim::Adam{.rate = 3e-3},
       .gamma = 0.9,
       .max_gradient_norm = std::nullopt,
       .workers = 2,
       .rollout_steps = 16,
       .max_steps = 300'000,
       .target_return = -4});
  const double untrained = agent.evaluate().mean_return();
  const rl::AgentStatus status = agent.run();
  std::cout << "mean return " << untrained << " at first, and " << agent.evaluate().mean_return()
            << " after " << status.steps << " steps\n";
  return status.solved ? 0 : 1;
}
