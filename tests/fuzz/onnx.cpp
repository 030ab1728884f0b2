#include <array>
#include <cmath>
#include <limits>

#include "engine/plan/interpreter.hpp"
#include "io/onnx/execution.hpp"
#include "kernels/cpu/convert.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/support/files.hpp"

// Reads a model, runs it as a `Predictor` would but on the interpreter, and imports it.
namespace troupe::fuzz {
namespace {

using detail::onnx::TraceBudget;

// A model may ask for any amount of work, so its runs get far less than a user's do.
constexpr TraceBudget::Limits brief{.ops = 10'000, .bytes = 4 << 20, .nanoseconds = 5e6};
constexpr int most_stages = 8;

/// Lengths and elements for the inputs. They come from the model's producer, so that they are
/// mutated with it.
class InputTape {
 public:
  explicit InputTape(const OnnxModel& model) : bytes_(model.producer() + "\1\2\3") {}

  Tensor input_for(const Port& port, TraceBudget& allowance) {
    detail::Dims dims =
        port.shape ? detail::dims_of(*port.shape) : detail::Dims(next() % 5, any_dim);
    for (std::int64_t& dim : dims) dim = dim == any_dim ? next() % 5 : dim;
    const Shape shape(dims);
    allowance.spend_bytes(32 * shape.size());
    return visit_dtype(port.dtype, [&]<class T>(T) {
      return Tensor::generate<T>(shape, [&](std::span<T> out) {
        for (T& element : out) element = kernels::convert<T>(next_number());
      });
    });
  }

  unsigned char next() { return bytes_[std::exchange(at_, (at_ + 1) % bytes_.size())]; }

 private:
  double next_number() {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    constexpr std::array<double, 16> numbers{
        0, 1, 2, 3, 4, -1, 1, 2, 0.5, -3, 0x1p20, 0x1p31, 0x1p55, infinity, -infinity, NAN};
    const unsigned char byte = next();
    return numbers.at(byte % (byte < 128 ? 8 : 16));
  }

  std::string bytes_;
  std::size_t at_ = 0;
};

std::vector<Tensor> run_stage(const Feeds& feeds, const std::vector<Value>& fetches,
                              kernels::Isa isa, TraceBudget& allowance) {
  std::vector<const detail::Node*> fed;
  std::vector<Tensor> values;
  for (const auto& [value, tensor] : feeds) {
    fed.push_back(&detail::node_of(value));
    values.push_back(tensor);
  }
  std::vector<const detail::Node*> fetched(fetches.size());
  std::ranges::transform(fetches, fetched.begin(), [](auto& x) { return &detail::node_of(x); });
  allowance.plan_for({fed, fetched});
  detail::VariableTable none;
  return detail::interpret(feeds, fetches, none, {.isa = isa, .threads_per_op = 2});
}

void use_model(std::string_view bytes) {
  static const auto weights = file_with(
      test::read_file(test::data_file("onnx_cases/weights/weights.bin")), "onnx/weights.bin");
  const OnnxModel model = read_onnx(file_with(bytes, "onnx/model.onnx"));

  TraceBudget allowance(brief);
  InputTape tape(model);
  const auto isa = std::min(static_cast<kernels::Isa>(tape.next() % 3), kernels::widest_isa());
  const Graph graph;
  OnnxImportOptions options;
  std::vector<Tensor> inputs;
  for (const Port& port : model.inputs()) {
    const Tensor& input = inputs.emplace_back(tape.input_for(port, allowance));
    options.inputs.push_back(
        {port.name, graph.input(std::to_string(inputs.size()), input.dtype(), input.shape())});
  }

  detail::onnx::FragmentCache stages(model, 2, brief);
  detail::onnx::Execution execution(stages, inputs);
  int stage = 0;
  for (Feeds feeds; !execution.is_done(); ++stage) {
    if (stage == most_stages) return;
    const std::vector<Value>& fetches = execution.begin_fragment(feeds);
    execution.end_fragment(run_stage(feeds, fetches, isa, allowance));
  }
  execution.outputs();
  try {
    if (stage == 1) import_onnx(graph.scope("model"), model, options);
  } catch (const Error& error) {
    if (error.code() != Errc::unsupported) throw;  // A run can look at its inputs' elements.
  }
}

const Target onnx_target("onnx", use_model,
                         {"onnx_cases/*/*.onnx", "onnx/mlp/model.onnx", "policy-v1/model.onnx"});

}  // namespace
}  // namespace troupe::fuzz
