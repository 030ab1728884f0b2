#include "tests/support/reference.hpp"

namespace troupe::test {
namespace {

class ReferenceRecurrent : public ReferenceTest {
 protected:
  ReferenceRecurrent() : ReferenceTest("recurrent") {}

  /// Runs `nn::Lstm` or `nn::Gru` with PyTorch's weights, on inputs whose batch and time are open.
  void check(const nlohmann::json& spec, bool time_major) {
    const std::string folder = spec["name"].get<std::string>() + "/";
    const std::int64_t units = spec["units"];
    const bool is_lstm = spec["cell"] == "lstm";
    const Graph graph;
    Feeds feeds;
    std::map<std::string, Value> sources;
    const auto source = [&](const std::string& name, const Value& value) {
      feeds.push_back({value, tensors.at(folder + "in/" + name)});
      return sources[name] = value;
    };
    const auto input = [&](const std::string& name, const Shape& shape) {
      return source(name, graph.input(name, f32, shape));
    };
    const auto laid_out = [&](const Value& x) { return time_major ? transpose(x, {1, 0, 2}) : x; };

    const Value x = laid_out(input("x", {any_dim, any_dim, 2}));
    RecurrentOptions options{.hidden = input("hidden", {any_dim, units}),
                             .reverse = spec["reverse"],
                             .time_major = time_major};
    if (is_lstm) options.cell = input("cell", {any_dim, units});
    if (!spec["lengths"].is_null()) {
      options.lengths = graph.input("lengths", i32, {any_dim});
      feeds.push_back({options.lengths, tensor(spec["lengths"].get<std::vector<int>>(), {3})});
    }
    const RecurrentResult result =
        is_lstm ? nn::Lstm(graph, 2, units)(x, options) : nn::Gru(graph, 2, units)(x, options);
    for (const Variable& variable : graph.variables()) source(variable.name(), variable);

    std::map<std::string, Value> results{{"output", laid_out(result.output)},
                                         {"hidden", result.hidden}};
    if (is_lstm) results["cell"] = result.cell;
    Value loss = graph.constant(scalar(0.F));
    std::vector<std::string> names;
    std::vector<Value> fetches;
    for (const auto& [name, value] : results) {
      loss =
          loss + sum(value * graph.constant(tensors.at(fmt::format("{}weight/{}", folder, name))));
      names.push_back(fmt::format("{}out/{}", folder, name));
      fetches.push_back(value);
    }
    std::vector<Value> xs;
    for (const auto& [name, value] : sources) {
      names.push_back(fmt::format("{}gradient/{}", folder, name));
      xs.push_back(value);
    }
    std::ranges::copy(gradients(loss, xs), std::back_inserter(fetches));

    const std::vector<Tensor> got = Session(runtime, graph, {.device = device}).run(feeds, fetches);
    for (std::size_t i = 0; i < got.size(); ++i)
      EXPECT_TRUE(is_near(got[i], tensors.at(names[i]), {index["rtol"], index["atol"]}))
          << names[i];
  }
};

TEST_P(ReferenceRecurrent, ValuesAndGradientsMatchPyTorch) {
  ASSERT_EQ(index["cases"].size(), 8);
  for (const nlohmann::json& spec : index["cases"]) {
    check(spec, false);
    check(spec, true);
  }
}

INSTANTIATE_TEST_SUITE_P(Isas, ReferenceRecurrent, every_isa(), isa_name);
INSTANTIATE_ON_GPUS(ReferenceRecurrent);

}  // namespace
}  // namespace troupe::test
