#include "engine/graph/node.hpp"
#include "tests/support/environments.hpp"
#include "tests/support/reference.hpp"

namespace troupe::test {
namespace {

class ReferenceOffPolicy : public ReferenceTest {
 protected:
  ReferenceOffPolicy() : ReferenceTest("off_policy") {}

  NamedTensors stored_under(const std::string& prefix) const {
    NamedTensors found;
    for (const auto& [name, value] : tensors) {
      if (name.starts_with(prefix)) found[name.substr(prefix.size())] = value;
    }
    return found;
  }

  /// Makes the stored updates with `algorithm`, and compares each loss and the final weights.
  void expect_updates(const std::string& name, const rl::Algorithm& algorithm,
                      std::optional<double> max_gradient_norm = {}) {
    const bool is_discrete = std::holds_alternative<rl::Dqn>(algorithm);
    rl::EnvironmentSpec spec = Counting::spec(1);
    spec.observation = {f32, {3}};
    spec.actions =
        is_discrete ? rl::ActionSpace(rl::Discrete{4}) : rl::Box{index["low"], index["high"]};
    const Graph graph;
    const rl::Model model = rl::mlp(graph, spec, {.hidden = {8}, .heads = heads_for(algorithm)});
    rl::OffPolicyAlgorithm* made = nullptr;
    const auto make = [&](const rl::AlgorithmContext& context) {
      auto own = rl::make_algorithm(context, algorithm);
      made = dynamic_cast<rl::OffPolicyAlgorithm*>(own.get());
      return own;
    };
    const rl::Agent agent(
        runtime, graph, model, spec,
        {.algorithm = make,
         .optimizer = optim::Adam{.rate = index["rate"].get<double>(), .epsilon = index["epsilon"]},
         .max_gradient_norm = max_gradient_norm,
         .device = device});
    const VariableStore& store = agent.session().variables();
    for (const auto& [key, value] : stored_under(name + "/before/"))
      store.assign(graph.find_variable(key), value);

    Feeds feeds{{model.observations, tensors.at("observations")},
                {made->transitions.actions, tensors.at(is_discrete ? "choices" : "numbers")},
                {made->transitions.rewards, tensors.at("rewards")},
                {made->transitions.discounts, tensors.at("discounts")},
                {made->transitions.next_observations, tensors.at("next_observations")}};
    for (const detail::Node* node : graph.impl()->nodes()) {
      if (node->op && node->op->name() == "random_normal")
        feeds.push_back({detail::handle_of(*node), tensors.at("noise")});
    }
    const Supervisor team(runtime, {.max_restarts = 0});
    team.start("learner", [&](Worker /*self*/) -> Task<> {
      rl::Losses losses;
      for (const nlohmann::json& wanted : index["losses"][name]) {
        co_await made->update(feeds, true, losses);
        for (const auto& [tag, loss] : wanted.items())
          EXPECT_NEAR(losses.at(tag), loss, 2e-4) << tag;
      }
    });
    team.join();
    const NamedTensors after = stored_under(name + "/after/");
    EXPECT_GE(after.size(), 4);
    for (const auto& [key, value] : after)
      EXPECT_TRUE(is_near(store.read(graph.find_variable(key)), value, {1e-4, 5e-5})) << key;
  }
};

TEST_P(ReferenceOffPolicy, Sac) { expect_updates("sac", rl::Sac{.tau = index["tau"]}); }
TEST_P(ReferenceOffPolicy, Td3) { expect_updates("td3", rl::Td3{.tau = index["tau"]}); }
TEST_P(ReferenceOffPolicy, Dqn) { expect_updates("dqn", rl::Dqn{.is_double = false}, 0.3); }
TEST_P(ReferenceOffPolicy, DoubleDqn) { expect_updates("double_dqn", rl::Dqn{}, 0.3); }

INSTANTIATE_TEST_SUITE_P(Isas, ReferenceOffPolicy, every_isa(), isa_name);
INSTANTIATE_ON_GPUS(ReferenceOffPolicy);

}  // namespace
}  // namespace troupe::test
