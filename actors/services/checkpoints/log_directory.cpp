#include <troupe/log_directory.hpp>

#include <troupe/checkpoint_directory.hpp>
#include <troupe/onnx.hpp>

#include "engine/tensor/fail.hpp"

namespace troupe {

Checkpoint find_checkpoint(const Parent& parent, const std::filesystem::path& path) {
  std::error_code ignored;  // Reading the path reports it.
  if (!std::filesystem::is_directory(path, ignored)) return read_checkpoint(path);
  const std::filesystem::path inner = path / "checkpoints";
  LatestCheckpoint latest =
      CheckpointDirectory(parent, std::filesystem::is_directory(inner, ignored) ? inner : path)
          .load_latest();
  if (!latest.checkpoint) detail::fail(Errc::not_found, "{} holds no checkpoint", path.string());
  return std::move(*latest.checkpoint);
}

void require_own_model(const std::filesystem::path& model) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::symlink_status(model, error);
  if (!exists(status)) return;
  const bool is_export = is_regular_file(status) && is_onnx_export(model);
  if (is_export && !is_empty(model.parent_path() / "checkpoints", error) && !error) return;
  detail::fail(Errc::already_exists, "{} {}, and would be replaced. Move it, or use another logdir",
               model.string(),
               is_export ? "has no checkpoints to resume from" : "is not as troupe wrote it");
}

void export_model(const std::filesystem::path& model, const Signature& signature,
                  const NamedTensors& variables, const Metadata& metadata) {
  require_own_model(model);
  write_onnx(model, signature, variables, metadata);
}

}  // namespace troupe
