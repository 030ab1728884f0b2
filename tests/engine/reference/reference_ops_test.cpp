#include "tests/support/reference.hpp"

namespace troupe::test {
namespace {

using nlohmann::json;
using Values = std::vector<Value>;
using Counts = std::vector<std::int64_t>;

const std::map<std::string, Value (*)(const Arg&)> unary_ops{{"neg", operator- },
                                                              {"abs", abs},
                                                              {"exp", exp},
                                                              {"sin", sin},
                                                              {"cos", cos},
                                                              {"tanh", tanh},
                                                              {"sigmoid", sigmoid},
                                                              {"relu", relu},
                                                              {"erf", erf},
                                                              {"silu", silu},
                                                              {"square", square},
                                                              {"softplus", softplus},
                                                              {"log", log},
                                                              {"log1p", log1p},
                                                              {"sqrt", sqrt},
                                                              {"rsqrt", rsqrt},
                                                              {"reciprocal", reciprocal}};

const std::map<std::string, Value (*)(const Operand&, const Operand&)> binary_ops{
    {"add", troupe::operator+ },
     {"sub", operator- },
      {"mul", operator* },
       {"div", operator/ },
        {"pow", pow},
        {"maximum", maximum},
        {"minimum", minimum},
        {"less", less},
        {"equal", equal}};

const std::map<std::string, Value (*)(const Arg&, const Axes&, ReduceOptions)> reductions{
    {"sum", sum}, {"mean", mean}, {"max", max}, {"min", min}, {"logsumexp", logsumexp}};

Value apply_loss(const std::string& op, const Values& in, const json& attrs) {
  const Reduction reduction = attrs["reduction"] == "mean"  ? Reduction::mean
                              : attrs["reduction"] == "sum" ? Reduction::sum
                                                            : Reduction::none;
  if (op == "cross_entropy") return cross_entropy(in[0], in[1], reduction);
  if (op == "sigmoid_cross_entropy") return sigmoid_cross_entropy(in[0], in[1], reduction);
  if (op == "mse_loss") return mse_loss(in[0], in[1], reduction);
  return huber_loss(in[0], in[1], attrs.at("delta"), reduction);
}

Value apply_image_op(const std::string& op, const Values& in, const json& attrs) {
  constexpr Layout layout = Layout::channels_first;
  if (op == "global_avg_pool2d") return global_avg_pool2d(in[0], layout);
  if (op == "conv2d") {
    const ConvOptions options{attrs["stride"], attrs["padding"], attrs["dilation"], attrs["groups"],
                              layout};
    return in.size() == 2 ? conv2d(in[0], in[1], options) : conv2d(in[0], in[1], in[2], options);
  }
  const PoolOptions options{
      attrs["kernel_size"], attrs["stride"].get<Size2d>(),           attrs["padding"],
      attrs["ceil_mode"],   attrs.value("count_include_pad", false), layout};
  return op == "max_pool2d" ? max_pool2d(in[0], options) : avg_pool2d(in[0], options);
}

Value apply_layout_op(const std::string& op, const Values& in, const json& attrs) {
  if (op == "gather") return gather(in[0], in[1], attrs["axis"]);
  if (op == "gather_elements") return gather_elements(in[0], in[1], attrs["axis"]);
  if (op == "concat") return concat(in, attrs["axis"]);
  if (op == "transpose") return transpose(in[0], attrs["perm"]);
  if (op == "reshape") return reshape(in[0], Shape(attrs["shape"].get<Counts>()));
  if (op == "broadcast_to") return broadcast_to(in[0], Shape(attrs["shape"].get<Counts>()));
  if (op == "pad") return pad(in[0], attrs["before"], attrs["after"], attrs["value"]);
  if (op != "slice") throw std::invalid_argument("no such op: " + op);
  std::vector<Slice> slices(attrs["axes"].size());
  for (std::size_t i = 0; i < slices.size(); ++i) {
    slices[i] = {attrs["axes"][i], attrs["starts"][i], attrs["ends"][i], attrs["steps"][i]};
  }
  return slice(in[0], slices);
}

Value apply_one(const std::string& op, const Values& in, const json& attrs) {
  const Value& x = in[0];
  const Axes axes = attrs.value("axes", std::vector<int>());
  const bool keep_dims = attrs.value("keepdims", false);
  if (unary_ops.contains(op)) return unary_ops.at(op)(x);
  if (binary_ops.contains(op)) return binary_ops.at(op)(x, in[1]);
  if (reductions.contains(op)) return reductions.at(op)(x, axes, {keep_dims});
  if (attrs.contains("reduction")) return apply_loss(op, in, attrs);
  if (op.ends_with("2d")) return apply_image_op(op, in, attrs);
  if (op == "leaky_relu") return leaky_relu(x, attrs["alpha"]);
  if (op == "elu") return elu(x, attrs["alpha"]);
  if (op == "gelu") return attrs["approximate"] == "tanh" ? gelu_tanh(x) : gelu(x);
  if (op == "clip") return clip(x, attrs["min"].get<double>(), attrs["max"].get<double>());
  if (op == "where") return where(x, in[1], in[2]);
  if (op == "variance") return variance(x, axes, {keep_dims, attrs["correction"]});
  if (op == "argmax") return argmax(x, attrs["axis"], {keep_dims});
  if (op == "cumsum") return cumsum(x, attrs["axis"]);
  if (op == "matmul") return matmul(x, in[1], {attrs["transpose_a"], attrs["transpose_b"]});
  if (op == "softmax") return softmax(x, attrs["axis"]);
  if (op == "log_softmax") return log_softmax(x, attrs["axis"]);
  if (op == "layer_norm") return layer_norm(x, in[1], in[2], {attrs["axis"], attrs["eps"]});
  return apply_layout_op(op, in, attrs);
}

Values apply_named(const std::string& op, const Values& in, const json& attrs) {
  if (op != "batch_norm") return {apply_one(op, in, attrs)};
  const BatchNormOptions options{attrs["training"], attrs["momentum"], attrs["eps"],
                                 Layout::channels_first};
  const BatchNormResult result = batch_norm(in[0], in[1], in[2], in[3], in[4], options);
  if (!options.training) return {result.output};
  return {result.output, result.running_mean, result.running_variance};
}

class ReferenceOps : public ReferenceTest {
 protected:
  ReferenceOps() : ReferenceTest("ops") {}

  enum class Mode : std::uint8_t { known_shapes, open_shapes, arrays };

  void check(const json& entry, Mode mode) {
    const Graph graph;
    Feeds feeds;
    const Tape tape;
    const auto feed = [&](const std::string& key) -> Value {
      const Tensor& value = tensors.at(key);
      if (mode == Mode::arrays) return tape.watch(runtime.memory(device).array(value));
      const bool is_filter = entry["op"] == "conv2d" && feeds.size() == 1;
      const Shape shape = mode == Mode::open_shapes && !is_filter
                              ? Shape(Counts(value.shape().rank(), any_dim))
                              : value.shape();
      return feeds.emplace_back(Feed{graph.input(key, value.dtype(), shape), value}).value;
    };
    Values inputs;
    for (const std::string key : entry["inputs"]) inputs.push_back(feed(key));
    Values fetches = apply_named(entry["op"], inputs, entry["attrs"]);
    std::vector<std::string> wanted = entry["outputs"];
    const Value cotangent = entry["cotangent"].is_null() ? Value() : feed(entry["cotangent"]);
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
      got = session.run(feeds, fetches);
      EXPECT_THAT(ops_elsewhere(session.plans(), device), testing::IsEmpty());
    }
    ASSERT_EQ(got.size(), wanted.size());
    for (std::size_t i = 0; i < got.size(); ++i) {
      EXPECT_TRUE(is_near(got[i], tensors.at(wanted[i]), {entry["rtol"], entry["atol"]}))
          << wanted[i];
    }
  }

  void check_all(Mode mode) {
    ASSERT_EQ(index["cases"].size(), 306);
    for (const json& entry : index["cases"]) EXPECT_NO_THROW(check(entry, mode)) << entry["name"];
  }
};

TEST_P(ReferenceOps, MatchPyTorch) { check_all(Mode::known_shapes); }
TEST_P(ReferenceOps, MatchPyTorchWithEveryDimensionOpen) { check_all(Mode::open_shapes); }
TEST_P(ReferenceOps, MatchPyTorchOnArrays) { check_all(Mode::arrays); }

INSTANTIATE_TEST_SUITE_P(Isas, ReferenceOps, every_isa(), isa_name);
INSTANTIATE_ON_GPUS(ReferenceOps);

}  // namespace
}  // namespace troupe::test
