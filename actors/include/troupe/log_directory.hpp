#pragma once

#include <filesystem>

#include <troupe/checkpoint.hpp>
#include <troupe/parent.hpp>
#include <troupe/signature.hpp>

/// The checkpoints and the exported models in a job's log directory. These calls block.
namespace troupe {

/// Reads the checkpoint at `path`, or the newest one if `path` is a folder of checkpoints or a log
/// directory. Throws `Errc::not_found` if there is none.
Checkpoint find_checkpoint(const Parent& parent, const std::filesystem::path& path);

/// Throws `Errc::already_exists` if the file `model`, in a log directory, exists and is not for a
/// job to replace. A job may replace it only if troupe wrote it, and there are checkpoints beside
/// it. Call it before the job, so that no work is done in vain.
void require_own_model(const std::filesystem::path& model);

/// `require_own_model`, and then `write_onnx`.
void export_model(const std::filesystem::path& model, const Signature& signature,
                  const NamedTensors& variables, const Metadata& metadata = {});

}  // namespace troupe
