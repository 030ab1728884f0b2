#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <troupe/checkpoint.hpp>
#include <troupe/signature.hpp>

namespace troupe {
namespace detail::onnx {
struct Model;
}

/// A model that troupe can run: on a `Predictor` or a `Batcher`, or as part of a graph through
/// `import_onnx`. It is immutable. Copies share the weights, and may be used from any thread.
class OnnxModel {
 public:
  /// Those that every run needs.
  const std::vector<Port>& inputs() const noexcept;
  /// The inputs that have an initializer, which a run uses unless it is given another tensor.
  const std::vector<Port>& optional_inputs() const noexcept;
  /// As the file declares them. troupe works out the true shapes itself, since files are often
  /// wrong.
  const std::vector<Port>& outputs() const noexcept;
  /// The version of ONNX's operators that it was written for.
  std::int64_t opset() const noexcept;
  /// The program that wrote it.
  const std::string& producer() const noexcept;
  const Metadata& metadata() const noexcept;
  /// The initializers of its main graph.
  const NamedTensors& weights() const noexcept;
  /// How often each op occurs. The ops of a function count once, however often it is called.
  const std::map<std::string, std::int64_t>& ops() const noexcept;

 private:
  friend detail::onnx::Model;
  explicit OnnxModel(std::shared_ptr<const detail::onnx::Model> model) : model_(std::move(model)) {}

  std::shared_ptr<const detail::onnx::Model> model_;
};

/// Reads a model, and any external data in its folder. It blocks, so call it from a plain thread.
///
/// Throws `Errc::unsupported` with a list of every op, attribute and type that troupe lacks,
/// `Errc::bad_format` for a damaged file, `Errc::not_found` or `Errc::io`.
OnnxModel read_onnx(const std::filesystem::path& path);
/// The same for the contents of a file, which cannot have external data.
OnnxModel parse_onnx(std::span<const std::byte> bytes);

struct OnnxImportOptions {
  /// Values for some of the model's inputs. The others become inputs of the graph, except the
  /// optional ones, which become weights.
  std::vector<NamedValue> inputs{};
  /// Which weights become variables, by their names in the model. By default all do. The rest are
  /// constants, as are scalars and what an op takes as a setting, such as running statistics.
  /// The variable for a weight of f16 or bf16 is f32.
  std::function<bool(std::string_view)> is_trainable{};
};

/// Adds the model's ops to `scope`, where they have gradients as any others do. Variables that the
/// scope already has are shared, so a model can be applied twice.
///
/// Inputs may have open dimensions, and the model's branches and loops become the graph's own. A
/// value of a graph has one rank, so this throws `Errc::unsupported` if only a run can find the
/// rank of one of the model's outputs.
Signature import_onnx(const Graph& scope, const OnnxModel& model,
                      const OnnxImportOptions& options = {});

/// Writes the ops between the inputs and outputs of `signature`, for opset 17, atomically. Each
/// variable among them is taken from `variables`, such as a store's snapshot. It blocks.
///
/// Throws `Errc::unsupported` with a list of the ops that ONNX has no form for.
void write_onnx(const std::filesystem::path& path, const Signature& signature,
                const NamedTensors& variables = {}, const Metadata& metadata = {});

/// Whether `path` is a file as `write_onnx` wrote it. One that another tool has saved again is not,
/// though it may still name troupe as its producer. It blocks.
bool is_onnx_export(const std::filesystem::path& path);

}  // namespace troupe
