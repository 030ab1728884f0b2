#include "tests/support/reference.hpp"

namespace troupe::test {
namespace {

using nlohmann::json;

optim::Rule rule_of(const json& settings) {
  const double rate = settings["lr"];
  if (settings.contains("betas")) {
    return optim::Adam{rate, settings["betas"][0], settings["betas"][1], settings["eps"],
                       settings.value("weight_decay", 0.0)};
  }
  if (settings.contains("alpha")) return optim::RmsProp{rate, settings["alpha"], settings["eps"]};
  return optim::Sgd{rate, settings.value("momentum", 0.0), settings.value("nesterov", false)};
}

Value logits_of(const std::string& model, const Graph& graph, const Value& x) {
  const auto p = [&](const char* name) { return graph.find_variable(name); };
  constexpr Layout layout = Layout::channels_first;
  Value h;
  if (model == "mlp") {
    h = matmul(tanh(matmul(x, p("w1")) + p("b1")), p("w2")) + p("b2");
  } else {
    h = relu(conv2d(x, p("w1"), p("b1"), {.padding = {1, 1}, .layout = layout}));
    h = conv2d(max_pool2d(h, {.layout = layout}), p("w2"), p("b2"),
               {.stride = {2, 2}, .layout = layout});
  }
  return matmul(flatten(relu(h)), p("w3")) + p("b3");
}

Tensor batch_of(const Tensor& batches, int step) {
  const std::int64_t row = step % batches.shape()[0];
  return batches.rows(row, row + 1).reshape(Shape(batches.shape().dims().subspan(1)));
}

class ReferenceTraining : public ReferenceTest {
 protected:
  ReferenceTraining() : ReferenceTest("training") {}

  void expect_stored(const Tensor& got, const std::string& folder, const std::string& key) {
    const std::string name = folder + "/" + key;
    EXPECT_TRUE(is_near(got, tensors.at(name), {index["rtol"], index["atol"]})) << name;
  }

  void check(const json& run) {
    const std::string model = run["model"];
    const Graph graph;
    for (const auto& parameter : index["models"][model]["parameters"].items()) {
      graph.variable(parameter.key(), tensors.at(model + "/init/" + parameter.key()));
    }
    const Tensor& xs = tensors.at(model + "/x");
    const Tensor& ys = tensors.at(model + "/y");
    const Value x = graph.input("x", f32, batch_of(xs, 0).shape());
    const Value y = graph.input("y", i64, {any_dim});
    const auto feeds = [&](int step) {
      return Feeds{{x, batch_of(xs, step)}, {y, batch_of(ys, step)}};
    };
    const std::vector<Variable> parameters = graph.trainable_variables();
    const Value loss = cross_entropy(logits_of(model, graph, x), y);
    const std::vector<Value> slopes = gradients(loss, parameters);
    const optim::Optimizer optimizer(graph.scope("optimizer"), parameters,
                                     rule_of(index["optimizers"][run["optimizer"]]));
    const std::vector<Value> fetches{
        loss, optim::global_norm(slopes),
        optimizer.apply(run["max_norm"].is_null()
                            ? slopes
                            : optim::clip_by_global_norm(slopes, run["max_norm"]))};

    const Session session(runtime, graph, {.device = device});
    const std::vector<Tensor> first = session.run(feeds(0), slopes);
    std::vector<float> losses;
    std::vector<float> norms;
    for (int step = 0; step < index["steps"]; ++step) {
      const std::vector<Tensor> results = session.run(feeds(step), fetches);
      losses.push_back(results[0].item<float>());
      norms.push_back(results[1].item<float>());
    }
    expect_stored(tensor(losses, {std::ssize(losses)}), run["name"], "loss");
    expect_stored(tensor(norms, {std::ssize(norms)}), run["name"], "grad_norm");
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      expect_stored(first[i], model, "first_grad/" + parameters[i].name());
      expect_stored(session.variables().read(parameters[i]), run["name"],
                    "final/" + parameters[i].name());
    }
  }
};

TEST_P(ReferenceTraining, MatchesPyTorch) {
  ASSERT_EQ(index["runs"].size(), 28);
  for (const json& run : index["runs"]) check(run);
}

INSTANTIATE_TEST_SUITE_P(Isas, ReferenceTraining, every_isa(), isa_name);
INSTANTIATE_ON_GPUS(ReferenceTraining);

}  // namespace
}  // namespace troupe::test
