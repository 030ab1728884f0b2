#include <fmt/format.h>

#include "io/files/formats.hpp"
#include "io/onnx/import.hpp"

namespace troupe {
namespace detail::onnx {
namespace {

constexpr Index largest_file = Index{2} << 30;  // Protobuf's own limit.

void require_model_size(Index bytes) {
  if (bytes > largest_file) fail(Errc::bad_format, "it is over 2 GiB, which no ONNX file can be");
}

OnnxModel load(std::string_view bytes, const std::optional<Path>& path) {
  require_model_size(std::ssize(bytes));
  MissingFeatures missing;
  Model model = lower(parse_model(bytes, path, missing), missing);
  if (!missing.empty())
    fail(Errc::unsupported, "the model needs what troupe lacks: {}",
         fmt::format("{}", fmt::join(missing, "; ")));
  if (model.code.opset < 1) fail(Errc::bad_format, "it is cut short, or names no opset");
  trial_trace(model);
  return Model::handle(std::move(model));
}

}  // namespace
}  // namespace detail::onnx

const std::vector<Port>& OnnxModel::inputs() const noexcept { return model_->inputs; }
const std::vector<Port>& OnnxModel::outputs() const noexcept { return model_->outputs; }
std::int64_t OnnxModel::opset() const noexcept { return model_->code.opset; }
const std::string& OnnxModel::producer() const noexcept { return model_->producer; }
const Metadata& OnnxModel::metadata() const noexcept { return model_->metadata; }
const NamedTensors& OnnxModel::weights() const noexcept { return model_->weights; }
const std::map<std::string, std::int64_t>& OnnxModel::ops() const noexcept { return model_->ops; }

OnnxModel read_onnx(const std::filesystem::path& path) {
  using namespace detail;
  try {
    return naming_file(path, [&] {
      onnx::require_model_size(File::open_to_read(real_files(), path).size());
      return onnx::load(read_whole_file(real_files(), path), path);
    });
  } catch (const Error& error) {
    if (error.code() == Errc::bad_format) refuse_other_format(real_files(), path, FileFormat::onnx);
    throw;
  }
}

OnnxModel parse_onnx(std::span<const std::byte> bytes) {
  using namespace detail;
  const Path name = "the model's bytes";
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  try {
    return naming_file(name, [&] { return onnx::load(text, std::nullopt); });
  } catch (const Error& error) {
    if (error.code() == Errc::bad_format) refuse_other_format(name, text, FileFormat::onnx);
    throw;
  }
}

}  // namespace troupe
