#pragma once

#include <filesystem>
#include <memory>

#include <troupe/tensor.hpp>
#include <troupe/worker.hpp>

namespace troupe::rl {

/// Encodes frames, such as those of `Environment::render`, into a video file. It streams them to an
/// `ffmpeg` child process, and keeps none. Only the worker that made it may call it, one call at a
/// time. If ffmpeg fails, a call throws with its message.
class VideoWriter {
 public:
  /// The extension of `path` chooses the format: .mp4, .mov, .mkv, .webm or .gif. A file that
  /// exists is replaced. Throws `Errc::not_found` if ffmpeg is not on the `PATH`.
  VideoWriter(const Worker& self, const std::filesystem::path& path, double frames_per_second);
  VideoWriter(VideoWriter&&) noexcept;
  VideoWriter& operator=(VideoWriter&&) noexcept;
  ~VideoWriter();

  /// `frame` is `u8[height, width, 3]`, in red, green and blue. All frames have the same size.
  Task<> async_add(Tensor frame);
  /// Waits until the file is whole. Without this call, it may be cut short or unreadable.
  Task<> async_finish();

 private:
  class Encoder;
  std::unique_ptr<Encoder> encoder_;
};

}  // namespace troupe::rl
