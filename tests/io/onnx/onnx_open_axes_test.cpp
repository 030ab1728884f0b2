// Models whose inputs are declared in other ways must give the same answers. Each model's file is
// rewritten, so that axes are open and parameters are constants.
#include <protozero/pbf_writer.hpp>

#include "io/onnx/format.hpp"
#include "io/onnx/wire.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/onnx_node_tests.hpp"

namespace troupe::test {
namespace {

namespace onnx = detail::onnx;

/// The position of the first operand that is a parameter, such as a shape or a list of axes.
std::size_t first_parameter(const std::string& op) {
  static const std::set<std::string> from_second{
      "Clip",    "CumSum", "Dropout", "Expand",    "OneHot",          "Pad",
      "Reshape", "Resize", "Slice",   "Split",     "SplitToSequence", "Squeeze",
      "Tile",    "TopK",   "Trilu",   "Unsqueeze", "Upsample"};
  if (op == "ConstantOfShape" || op == "Range") return 0;
  if (op == "NonMaxSuppression" || op == "MaxUnpool") return 2;
  return op.starts_with("Reduce") || from_second.contains(op)
             ? 1
             : std::numeric_limits<std::size_t>::max();
}

/// Whether an axis of an operand that is not a parameter must be known at import all the same,
/// because the ops to build, or a rank, follow from it.
bool must_be_known(const onnx::NodeProto& node, std::size_t operand, int axis, int rank) {
  if (operand != 1) return false;
  if (node.op == "GatherND" || node.op == "ScatterND") return axis == rank - 1;
  return node.op == "ConvTranspose" && axis >= 2 && !node.attributes.contains("kernel_shape");
}

struct Rewriting {
  double open_share = 0;  ///< The chance that an axis of a data input is opened.
  bool fixes_parameters = false;
};

/// A model whose inputs are declared anew, for one set of `inputs`.
class RewrittenModel {
 public:
  RewrittenModel(const std::filesystem::path& path, NamedTensors given, Rewriting how,
                 std::mt19937& random)
      : inputs(std::move(given)), how_(how), random_(random) {
    const std::string original = read_file(path);
    onnx::MissingFeatures missing;
    graph_ = onnx::parse_model(original, {}, path, missing).graph;
    protozero::pbf_writer out(bytes_);
    for (onnx::Reader model(original); model.next();) {
      if (model.tag() == onnx::model_field::graph) {
        out.add_message(onnx::model_field::graph, rewritten_graph(model.get_message()));
      } else {
        copy_field(model, out);
      }
    }
  }

  OnnxModel model() const { return parse_onnx(std::as_bytes(std::span(bytes_))); }

  NamedTensors inputs;  ///< Those that have not become constants.
  int changes = 0;

 private:
  static void copy_field(onnx::Reader& from, protozero::pbf_writer& to) {
    const protozero::pbf_tag_type tag = from.tag();
    if (from.wire_type() == onnx::WireType::varint) return to.add_int64(tag, from.get_int64());
    to.add_bytes(tag, from.get_view());
  }

  static std::int64_t type_number(const Tensor& value) { return onnx::type_number(value.dtype()); }

  /// Whether `holds(node, operand)` for some use of the input.
  template <class Holds>
  bool is_used_so(const std::string& name, Holds holds) const {
    return std::ranges::any_of(graph_.nodes, [&](const onnx::NodeProto& node) {
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] == name && holds(node, i)) return true;
      }
      return false;
    });
  }

  std::string rewritten_graph(onnx::Reader graph) {
    std::string bytes;
    protozero::pbf_writer out(bytes);
    while (graph.next()) {
      if (graph.tag() != onnx::graph_field::input) {
        copy_field(graph, out);
        continue;
      }
      const protozero::data_view declared = graph.get_view();
      onnx::Reader fields(declared);
      fields.next(1);
      const std::string name = fields.get_string();
      const bool is_parameter =
          is_used_so(name, [](const onnx::NodeProto& node, std::size_t operand) {
            return operand >= first_parameter(node.op);
          });
      if (!inputs.contains(name) || (is_parameter && !how_.fixes_parameters)) {
        out.add_message(onnx::graph_field::input, declared);
      } else if (is_parameter) {
        out.add_message(onnx::graph_field::initializer, as_constant(name));
      } else {
        out.add_message(onnx::graph_field::input, as_input(name));
      }
    }
    return bytes;
  }

  std::string as_constant(const std::string& name) {
    const Tensor value = inputs.extract(name).mapped();
    std::string bytes;
    protozero::pbf_writer out(bytes);
    for (const std::int64_t length : value.shape().dims())
      out.add_int64(onnx::tensor_field::dims, length);
    out.add_int64(onnx::tensor_field::type, type_number(value));
    out.add_string(onnx::tensor_field::name, name);
    out.add_bytes(
        onnx::tensor_field::raw,
        std::string(reinterpret_cast<const char*>(value.bytes().data()), value.bytes().size()));
    ++changes;
    return bytes;
  }

  // The numbers are those of the fields of ValueInfoProto, TypeProto and TensorShapeProto.
  std::string as_input(const std::string& name) {
    const auto message = [](protozero::pbf_tag_type tag, const std::string& contents) {
      std::string bytes;
      protozero::pbf_writer(bytes).add_message(tag, contents);
      return bytes;
    };
    const auto number = [](std::int64_t value) {
      std::string bytes;
      protozero::pbf_writer(bytes).add_int64(1, value);
      return bytes;
    };
    const Tensor& value = inputs.at(name);
    const int rank = value.shape().rank();
    std::string shape;
    for (int axis = 0; axis < rank; ++axis) {
      const bool opens = std::bernoulli_distribution(how_.open_share)(random_) &&
                         !is_used_so(name, [&](const onnx::NodeProto& node, std::size_t operand) {
                           return must_be_known(node, operand, axis, rank);
                         });
      shape +=
          message(1, opens ? message(2, name + std::to_string(axis)) : number(value.shape()[axis]));
      changes += opens ? 1 : 0;
    }
    return message(1, name) +
           message(2, message(1, number(type_number(value)) + message(2, shape)));
  }

  Rewriting how_;
  std::mt19937& random_;
  onnx::GraphProto graph_;
  std::string bytes_;
};

class OnnxOpenAxes : public OnDevice {
 protected:
  void expect_same_answers(const std::filesystem::path& path, const NamedTensors& inputs,
                           const NamedTensors& wanted, Tolerance tolerance) {
    constexpr std::array<Rewriting, 4> ways{{{1, false}, {1, true}, {0, true}, {0.5, true}}};
    for (const Rewriting how : std::span(ways).first(device.is_cpu() ? ways.size() : 1)) {
      const RewrittenModel rewritten(path, inputs, how, random);
      if (rewritten.changes == 0) continue;
      SCOPED_TRACE(testing::Message() << path << ", open share " << how.open_share
                                      << (how.fixes_parameters ? ", constant parameters" : ""));
      ++models;
      try {
        const Predictor predictor(runtime, rewritten.model(), {.device = device});
        EXPECT_TRUE(are_near(predictor.run(rewritten.inputs), wanted, tolerance));
      } catch (const Error& error) {
        ADD_FAILURE() << error.what();
      }
    }
  }

  std::mt19937 random{7};
  int models = 0;
};

TEST_P(OnnxOpenAxes, ChangeNoAnswerOfTheStandardsNodeTests) {
  const auto index = nlohmann::json::parse(read_file(data_file("onnx_node_tests.json")));
  const std::filesystem::path root = index.at("root");
  if (!exists(root)) GTEST_SKIP() << "Debian's libonnx-testdata is not installed";
  const std::map<std::string, std::string> exceptions = node_tests_that_do_not_pass();
  for (const auto& test : index.at("tests").items()) {
    if (exceptions.contains(test.key()) && exceptions.at(test.key()) != "unwritable") continue;
    const std::filesystem::path path = root / test.key() / "model.onnx";
    const std::filesystem::path data = root / test.key() / "test_data_set_0";
    const OnnxModel model = read_onnx(path);
    expect_same_answers(path, read_node_data(data, "input_", model.inputs()),
                        read_node_data(data, "output_", model.outputs()), {1e-3, 1e-7});
  }
  EXPECT_GT(models, 600);
}

TEST_P(OnnxOpenAxes, ChangeNoAnswerOfOurOwnCases) {
  for (const std::string name : {"windows", "recurrent", "opset_9", "opset_21", "branch",
                                 "while_loop", "nested_loops", "data_shapes"}) {
    const std::filesystem::path folder = data_file("onnx_cases/" + name);
    for (char run = '0'; exists(folder / (std::string("in_") + run + ".npz")); ++run) {
      expect_same_answers(folder / "model.onnx",
                          read_npz(folder / (std::string("in_") + run + ".npz")),
                          read_npz(folder / (std::string("out_") + run + ".npz")), model_tolerance);
    }
  }
  EXPECT_GT(models, 10);
}

INSTANTIATE_TEST_SUITE_P(Cpu, OnnxOpenAxes, testing::Values("cpu"), isa_name);
INSTANTIATE_ON_GPUS(OnnxOpenAxes);

}  // namespace
}  // namespace troupe::test
