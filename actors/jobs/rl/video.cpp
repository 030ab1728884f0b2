#include <boost/asio/as_tuple.hpp>
#include <boost/asio/write.hpp>
#include <cmath>

#include <troupe/rl/video.hpp>

#include <troupe/rl/memory_file.hpp>

#include "actors/core/supervision/worker.hpp"
#include "actors/jobs/rl/child_process.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::rl {

using namespace detail;

namespace {

std::vector<std::string> ffmpeg_command(const std::filesystem::path& path, double rate) {
  if (!std::isfinite(rate) || rate <= 0)
    fail(Errc::invalid_argument, "a video needs frames_per_second above 0, not {}", rate);
  if (path.native().find('\0') != std::string::npos)
    fail(Errc::invalid_argument, "a video's path holds a NUL");
  std::string extension = path.extension();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(letter & 0xFF));
  // Players need yuv420p, which needs even sizes.
  std::string filters = "pad=ceil(iw/2)*2:ceil(ih/2)*2,format=yuv420p";
  if (extension == ".gif") {
    // Browsers slow a GIF down if it has over 50 frames a second. One palette for all the frames
    // would make ffmpeg hold them all.
    filters = fmt::format(
        "{}split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none",
        rate > 50 ? "fps=50:eof_action=pass," : "");
  } else if (extension != ".mp4" && extension != ".mov" && extension != ".mkv" &&
             extension != ".webm") {
    fail(Errc::invalid_argument, "the video {} must end in .mp4, .mov, .mkv, .webm or .gif",
         path.native());
  }
  // PPM frames state their own size, so ffmpeg can start before the first one. With "file:", no
  // path is taken for an option or a URL.
  // clang-format off
  return {"ffmpeg", "-nostdin", "-loglevel", "error", "-filter_threads", "1",
          "-threads", "1", "-f", "ppm_pipe", "-framerate", fmt::format("{}", rate), "-i", "pipe:3",
          "-threads", "1", "-vf", filters, "-y", "file:" + path.native()};
  // clang-format on
}

}  // namespace

class VideoWriter::Encoder {
 public:
  Encoder(const Worker& self, const std::filesystem::path& path, double rate)
      : self_(self), path_(path) {
    try {
      child_ = std::make_shared<ChildProcess>(WorkerActor::of(self).host()->scheduler,
                                              ffmpeg_command(path, rate),
                                              ChildFiles{.output = messages_.descriptor()});
    } catch (const Error& error) {
      if (error.code() != Errc::not_found) throw;
      fail(Errc::not_found, "a video needs the program ffmpeg, which is not on the PATH");
    }
  }

  Task<> add(Tensor frame) {
    require_open();
    if (!frame) fail(Errc::invalid_argument, "a video's frame is null");
    const Shape& shape = frame.shape();
    if (frame.dtype() != u8 || shape.rank() != 3 || shape[2] != 3 || frame.size() == 0)
      fail(Errc::invalid_argument, "a frame is u8[height, width, 3], not {}", frame.type());
    if (!type_) type_ = frame.type();
    if (frame.type() != *type_)
      fail(Errc::shape_mismatch, "a frame is {}, but the first was {}", frame.type(), *type_);
    const std::string header = fmt::format("P6\n{} {}\n255\n", shape[1], shape[0]);
    const std::array<asio::const_buffer, 2> pieces{
        asio::buffer(header), asio::buffer(frame.bytes().data(), frame.bytes().size())};
    const auto [error, sent] = co_await asio::async_write(child_->socket(), pieces, with_code);
    if (error) co_await end(error, false);
  }

  Task<> finish() {
    require_open();
    if (!type_) fail(Errc::invalid_argument, "the video {} has no frames", path_.native());
    boost::system::error_code ignored;  // The read below finds that ffmpeg has gone.
    std::ignore = child_->socket().shutdown(ChildProcess::Socket::shutdown_send, ignored);
    // ffmpeg writes nothing to the socket, so this returns when it exits.
    std::array<char, 1> none{};
    const auto [error, received] =
        co_await child_->socket().async_read_some(asio::buffer(none), with_code);
    co_await end(error, true);
  }

 private:
  static constexpr auto with_code = asio::as_tuple(asio::use_awaitable);

  void require_open() const {
    if (!child_) fail(Errc::closed, "the video {} has ended", path_.native());
  }

  Task<> end(boost::system::error_code error, bool is_complete) {
    const auto wait = [child = std::move(child_)] { return child->wait(); };
    if (error == asio::error::operation_aborted) std::rethrow_exception(cancelled_error());
    const ChildProcess::Exit exit = co_await self_.async_run_blocking(wait);
    // Some releases of ffmpeg exit with status 0 after a write has failed.
    std::string messages = messages_.read(1024);
    if (is_complete && !exit.has_failed && messages.empty()) co_return;
    messages.erase(messages.find_last_not_of('\n') + 1);
    std::ranges::replace(messages, '\n', ' ');
    fail(Errc::io, "cannot write the video {}: ffmpeg {}: {}", path_.native(), exit.description,
         messages);
  }

  Worker self_;
  std::filesystem::path path_;
  MemoryFile messages_;
  std::shared_ptr<ChildProcess> child_;  // Null once the video has ended.
  std::optional<TensorType> type_;
};

VideoWriter::VideoWriter(const Worker& self, const std::filesystem::path& path,
                         double frames_per_second)
    : encoder_(std::make_unique<Encoder>(self, path, frames_per_second)) {}
VideoWriter::VideoWriter(VideoWriter&&) noexcept = default;
VideoWriter& VideoWriter::operator=(VideoWriter&&) noexcept = default;
VideoWriter::~VideoWriter() = default;

Task<> VideoWriter::async_add(Tensor frame) { return encoder_->add(std::move(frame)); }
Task<> VideoWriter::async_finish() { return encoder_->finish(); }

}  // namespace troupe::rl
