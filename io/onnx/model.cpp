#include "io/onnx/model.hpp"

#include <fmt/format.h>

#include "io/files/checks.hpp"
#include "io/files/formats.hpp"
#include "io/onnx/import.hpp"
#include "io/onnx/ml/ml.hpp"
#include "io/onnx/split_file.hpp"

namespace troupe {
namespace detail::onnx {
namespace {

constexpr Index largest_file = Index{2} << 30;  // Protobuf's own limit.

void require_model_size(Index bytes) {
  if (bytes > largest_file) fail(Errc::bad_format, "it is over 2 GiB, which no ONNX file can be");
}

/// A model whose ops are all of other domains need name only their opsets.
bool names_its_opset(const Model& model) {
  const auto needs_opset = [](const auto& use) {
    return use.first.find('.') == std::string::npos && use.first != "Identity";
  };
  return model.proto.opset > 0 ||
         (model.proto.names_an_opset && std::ranges::none_of(model.ops, needs_opset));
}

OnnxModel model_in(std::string_view bytes, std::vector<Tensor> blobs,
                   const std::optional<Path>& path, Ledger* ledger = nullptr) {
  MissingFeatures missing;
  const auto model = std::make_shared<Model>();
  model->proto = parse_model(bytes, std::move(blobs), path, missing, ledger);
  ml::make_outputs_numeric(model->proto, missing);
  resolve(*model, missing);
  if (!missing.empty())
    fail(Errc::unsupported, "the model needs what troupe lacks: {}",
         fmt::format("{}", fmt::join(missing, "; ")));
  if (!names_its_opset(*model)) fail(Errc::bad_format, "it is cut short, or names no opset");
  if (!model->optional_inputs.empty()) {
    model->checksum = crc32c(std::as_bytes(std::span(bytes)));
    for (const ModelValue& value : model->values) {
      if (value.constant) model->checksum = crc32c(value.constant.bytes(), model->checksum);
    }
  }
  return Model::handle(model);
}

OnnxModel model_in_file(const Path& path, const std::stop_token& stop, Ledger* ledger) {
  File file = File::open_to_read(real_files(), path);
  require_model_size(file.size());
  SplitFile split = read_split(file, stop, ledger);
  return model_in(split.message, std::move(split.blobs), path, ledger);
}

}  // namespace

bool Model::has_ranks() const {
  return std::ranges::all_of(inputs, [](const Port& port) { return port.shape.has_value(); });
}

OnnxModel read_model(const Path& path, const std::function<void(const Model&)>& check,
                     const std::stop_token& stop, Ledger* ledger) {
  try {
    return naming_file(path, [&] {
      OnnxModel model = model_in_file(path, stop, ledger);
      check(Model::of(model));
      return model;
    });
  } catch (const Error& error) {
    if (error.code() == Errc::bad_format) refuse_other_format(real_files(), path, FileFormat::onnx);
    throw;
  }
}

OnnxModel read_model(std::span<const std::byte> bytes,
                     const std::function<void(const Model&)>& check, Ledger* ledger) {
  const Path name = "the model's bytes";
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  try {
    return naming_file(name, [&] {
      require_model_size(std::ssize(text));
      OnnxModel model = model_in(text, {}, std::nullopt, ledger);
      check(Model::of(model));
      return model;
    });
  } catch (const Error& error) {
    if (error.code() == Errc::bad_format) refuse_other_format(name, text, FileFormat::onnx);
    throw;
  }
}

}  // namespace detail::onnx

const std::vector<Port>& OnnxModel::inputs() const noexcept { return model_->inputs; }
const std::vector<Port>& OnnxModel::optional_inputs() const noexcept {
  return model_->optional_inputs;
}
const std::vector<Port>& OnnxModel::outputs() const noexcept { return model_->outputs; }
std::int64_t OnnxModel::opset() const noexcept { return model_->proto.opset; }
const std::string& OnnxModel::producer() const noexcept { return model_->proto.producer; }
const Metadata& OnnxModel::metadata() const noexcept { return model_->proto.metadata; }
const NamedTensors& OnnxModel::weights() const noexcept { return model_->proto.graph.initializers; }
const std::map<std::string, std::int64_t>& OnnxModel::ops() const noexcept { return model_->ops; }

OnnxModel read_onnx(const std::filesystem::path& path) {
  return detail::onnx::read_model(path, detail::onnx::try_import);
}

OnnxModel parse_onnx(std::span<const std::byte> bytes) {
  return detail::onnx::read_model(bytes, detail::onnx::try_import);
}

}  // namespace troupe
