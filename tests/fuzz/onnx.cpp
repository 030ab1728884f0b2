#include <array>
#include <cmath>
#include <limits>

#include "engine/decoding/decoder.hpp"
#include "engine/plan/compiler.hpp"
#include "engine/plan/interpreter.hpp"
#include "io/onnx/import.hpp"
#include "io/onnx/standalone.hpp"
#include "io/onnx/trainable.hpp"
#include "kernels/cpu/convert.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/support/files.hpp"

// Reads a model, runs it as a `Predictor` would but on the interpreter, and imports it.
namespace troupe::fuzz {
namespace {

using detail::onnx::ImportBudget;

// A model may ask for any amount of work, so its runs get far less than a user's do.
constexpr ImportBudget::Limits brief{.ops = 10'000, .bytes = 4 << 20, .nanoseconds = 5e6};

/// Lengths and elements for the inputs. They come from the model's producer, so that they are
/// mutated with it.
class InputTape {
 public:
  explicit InputTape(const OnnxModel& model) : bytes_(model.producer() + "\1\2\3") {}

  Tensor input_for(const Port& port, ImportBudget& allowance) {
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

std::vector<const detail::Node*> nodes_of(const std::vector<Value>& values) {
  std::vector<const detail::Node*> nodes(values.size());
  std::ranges::transform(values, nodes.begin(), [](auto& x) { return &detail::node_of(x); });
  return nodes;
}

void run_briefly(const detail::onnx::ImportedModel& model, std::vector<Tensor> inputs,
                 kernels::Isa isa, ImportBudget& allowance) {
  // Compiling computes large constants, each in one go, so their sizes are charged first.
  for (const detail::Node* node : model.graph.impl()->nodes()) {
    if (node->op) allowance.spend_bytes(std::max<std::int64_t>(0, node->type.bytes()));
  }
  const auto fed = nodes_of(model.inputs);
  const auto fetched = nodes_of(model.fetches);
  detail::Compiler compiler({fed, fetched}, {.isa = isa, .threads_per_op = 2});
  constexpr double turn = 100'000;
  std::optional<detail::Plan> plan;
  while (!(plan = compiler.advance(turn))) allowance.spend_time(turn);
  // Binding a block takes time for each of its instructions, and not for each element.
  const auto charge = [&](const detail::BoundBlock& block) {
    allowance.spend_time(100.0 * block.slots);
    allowance.spend_on(block);
  };
  detail::VariableTable none;
  model.outputs_from(detail::interpret(*plan, inputs, none, charge));
}

/// Runs one step of a generator, on a prompt of two tokens.
void decode_briefly(const OnnxModel& model, const detail::onnx::ImportedModel& imported,
                    kernels::Isa isa, ImportBudget& allowance) {
  Signature signature;
  for (std::size_t i = 0; const Port& port : model.inputs())
    signature.inputs.push_back({port.name, imported.inputs[i++]});
  for (std::size_t i = 0; const Port& port : model.outputs())
    signature.outputs.push_back({port.name, imported.fetches[i++]});
  const auto decoder = detail::make_decoder(signature, {});
  allowance.spend_bytes(decoder->facts.token_bytes);
  for (const Value& input : imported.inputs)
    allowance.spend_bytes(std::max<std::int64_t>(0, input.type().bytes()));
  const std::vector<std::int64_t> tokens{1, 1};
  const detail::Cache cache = decoder->new_cache(2, nullptr);
  const SamplingOptions sampling{.temperature = 1, .top_k = 5, .top_p = 0.9};
  const detail::StepPart part{tokens, 0, cache, &sampling};
  const std::span fetches = decoder->fetches();
  detail::onnx::ImportedModel step{imported.graph, {}, {fetches.begin(), fetches.end()}};
  std::vector<Tensor> inputs;
  for (const auto& [input, tensor] : decoder->feeds({&part, 1}, 8)) {
    step.inputs.push_back(input);
    inputs.push_back(tensor);
  }
  run_briefly(step, inputs, isa, allowance);
}

void use_model(std::string_view bytes) {
  static const auto weights = file_with(
      test::read_file(test::data_file("onnx_cases/weights/weights.bin")), "onnx/weights.bin");
  const auto path = file_with(bytes, "onnx/model.onnx");
  const OnnxModel model = read_onnx(path);
  detail::onnx::trainable_form(parse_onnx(detail::onnx::read_standalone(path).bytes()));

  ImportBudget allowance(brief);
  InputTape tape(model);
  const auto isa = std::min(static_cast<kernels::Isa>(tape.next() % 3), kernels::widest_isa());
  std::vector<Tensor> inputs;
  std::vector<int> ranks;
  for (const Port& port : model.inputs())
    ranks.push_back(inputs.emplace_back(tape.input_for(port, allowance)).shape().rank());
  const auto imported = import_to_run(detail::onnx::Model::of(model), ranks, allowance);
  if (!detail::cache_names(model.inputs(), model.outputs(), {}).empty())
    return decode_briefly(model, imported, isa, allowance);
  run_briefly(imported, inputs, isa, allowance);

  // `import_onnx` has no brief budget, but with the same shapes it does about as much as the import
  // above did.
  const Graph graph;
  OnnxImportOptions options;
  for (std::size_t i = 0; const Port& port : model.inputs()) {
    const TensorType& type = imported.inputs[i++].type();
    options.inputs.push_back({port.name, graph.input(std::to_string(i), type.dtype, type.shape)});
  }
  try {
    import_onnx(graph.scope("model"), model, options);
  } catch (const Error& error) {
    if (error.code() != Errc::unsupported) throw;  // The rank of an output may be open.
  }
}

const Target onnx_target("onnx", use_model,
                         {"onnx_cases/*/*.onnx", "onnx_quantized/*/*.onnx", "onnx_control/*/*.onnx",
                          "onnx_ops/*.onnx", "onnx_microsoft/*/*.onnx", "onnx_ml/*/*.onnx",
                          "decoders/small/*.onnx", "onnx/mlp/model.onnx", "policy-v1/model.onnx"});

}  // namespace
}  // namespace troupe::fuzz
