#include "tests/support/reference.hpp"

namespace troupe::test {
namespace {

class ReferenceAttention : public ReferenceTest {
 protected:
  using Json = nlohmann::json;
  enum class Mode : std::uint8_t { known_shapes, open_shapes, arrays };

  ReferenceAttention() : ReferenceTest("attention") {}

  static Value apply_function(const std::string& op, const std::vector<Value>& in,
                              const Json& attrs) {
    if (op == "rms_norm")
      return rms_norm(in[0], in[1], {attrs.value("axis", -1), attrs["epsilon"]});
    AttentionOptions options{.mask = in.size() > 3 ? in[3] : Value(),
                             .causal = attrs.value("causal", false)};
    if (attrs.contains("scale")) options.scale = attrs["scale"].get<double>();
    if (attrs.value("time_first", false)) options.layout = HeadLayout::time_first;
    return attention(in[0], in[1], in[2], options);
  }

  /// Replaces those of `in` that stand for the layer's weights with its variables.
  static Value apply_layer(const std::string& op, std::vector<Value>& in, const Json& attrs) {
    const Graph scope = in[0].graph().scope("layer");
    if (op == "rms_norm_layer") {
      const nn::RmsNorm layer(scope, 8, attrs["epsilon"]);
      in[1] = layer.scale;
      return layer(in[0]);
    }
    const nn::Attention layer(scope, 8, {attrs["heads"], attrs["key_heads"], attrs["causal"]});
    for (std::size_t i = 2;
         const nn::Dense& dense : {layer.query, layer.key, layer.value, layer.output}) {
      in[i++] = dense.weights;
      in[i++] = dense.bias;
    }
    return layer.cross(in[0], in[1], in.size() > 10 ? in[10] : Value());
  }

  void check(const Json& entry, Mode mode) {
    const std::string op = entry["op"];
    const bool is_layer = op.ends_with("_layer");
    if (is_layer && mode == Mode::arrays) return;
    const Graph graph;
    Feeds feeds;
    const Tape tape;
    const auto feed = [&](const std::string& key) -> Value {
      const Tensor& value = tensors.at(key);
      if (mode == Mode::arrays) return tape.watch(runtime.memory(device).array(value));
      const Shape open(std::vector(value.shape().rank(), any_dim));
      const Value input =
          graph.input(key, value.dtype(), mode == Mode::open_shapes ? open : value.shape());
      return feeds.emplace_back(Feed{input, value}).value;
    };
    std::vector<Value> inputs;
    for (const std::string key : entry["inputs"]) inputs.push_back(feed(key));
    std::vector fetches{is_layer ? apply_layer(op, inputs, entry["attrs"])
                                 : apply_function(op, inputs, entry["attrs"])};
    std::vector<std::string> wanted{entry["output"]};
    const Value cotangent = feed(entry["cotangent"]);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (entry["grads"][i].is_null()) continue;
      fetches.push_back(gradients(fetches[0], {inputs[i]}, cotangent)[0]);
      wanted.push_back(entry["grads"][i]);
    }

    std::vector<Tensor> got;
    if (mode == Mode::arrays) {
      for (const Array fetch : fetches) got.push_back(fetch.read());
    } else {
      const Session session(runtime, graph, {.device = device});
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i].name().starts_with("layer/"))
          session.variables().assign(graph.find_variable(inputs[i].name()), feeds[i].tensor);
      }
      got = session.run(feeds, fetches);
      if (mode == Mode::known_shapes) {
        EXPECT_THAT(ops_elsewhere(session.plans(), device), testing::IsEmpty()) << entry["name"];
      }
    }
    for (std::size_t i = 0; i < wanted.size(); ++i)
      EXPECT_TRUE(is_near(got.at(i), tensors.at(wanted[i]), {1e-4, 1e-5})) << wanted[i];
  }

  void check_all(Mode mode) {
    ASSERT_EQ(index["cases"].size(), 18);
    for (const Json& entry : index["cases"]) EXPECT_NO_THROW(check(entry, mode)) << entry["name"];
  }
};

TEST_P(ReferenceAttention, MatchesPyTorch) { check_all(Mode::known_shapes); }
TEST_P(ReferenceAttention, MatchesPyTorchWithEveryDimensionOpen) { check_all(Mode::open_shapes); }
TEST_P(ReferenceAttention, MatchesPyTorchOnArrays) { check_all(Mode::arrays); }

INSTANTIATE_TEST_SUITE_P(Isas, ReferenceAttention, every_isa(), isa_name);
INSTANTIATE_ON_GPUS(ReferenceAttention);

}  // namespace
}  // namespace troupe::test
