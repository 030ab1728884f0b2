#include "actors/jobs/rl/gym_process.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/read.hpp>

#include "actors/core/supervision/worker.hpp"
#include "actors/jobs/rl/gym_adapter.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

/// Each argument is KIND:NAME=TEXT, as gym_adapter.py reads it.
std::vector<std::string> adapter_command(const std::string& id, const rl::GymnasiumOptions& options,
                                         std::int64_t count) {
  std::vector<std::string> words{options.python, "-c", gym_adapter};
  const auto add = [&](std::string_view kind, std::string_view name, const auto& text) {
    words.push_back(fmt::format("{}:{}={}", kind, name, text));
    if (words.back().find('\0') != std::string::npos || name.find('=') != std::string_view::npos)
      fail(Errc::invalid_argument, "Gymnasium's {} \"{}\" holds a NUL, or = in its name", kind,
           name);
  };
  add("setting", "id", id);
  add("setting", "count", count);
  if (options.flatten_observations) add("setting", "flatten_observations", "");
  if (options.joint_actions) add("setting", "joint_actions", "");
  for (const auto& [name, text] : options.arguments) add("argument", name, text);
  if (options.max_episode_steps) add("argument", "max_episode_steps", *options.max_episode_steps);
  if (options.renders) add("argument", "render_mode", "rgb_array");
  for (std::size_t i = 0; i < options.wrappers.size(); ++i)
    add("wrapper", std::to_string(i), options.wrappers[i]);
  for (const PythonModule& module : gym_modules) add("module", module.name, module.text);
  return words;
}

}  // namespace

GymProcess::GymProcess(const Worker& self, const std::string& id,
                       const rl::GymnasiumOptions& options, std::int64_t count)
    : self_(self),
      id_(id),
      python_(options.python),
      child_(std::make_shared<ChildProcess>(WorkerActor::of(self).host()->scheduler,
                                            adapter_command(id, options, count),
                                            ChildFiles{.shared = memory_.descriptor()})),
      socket_(child_->socket().native_handle()) {
  if (is_on_one_cpu_) child_->socket().release();
}

GymProcess::~GymProcess() {
  if (!child_->socket().is_open()) ::close(socket_);
}

Task<std::string> GymProcess::ask(Request request, std::uint64_t seed) {
  constexpr std::uint64_t longest_answer = std::uint64_t{256} << 20U;
  constexpr std::chrono::milliseconds quick{1};
  constexpr int longest_wait_ms = 5;
  const auto start = std::chrono::steady_clock::now();
  // One small request is outstanding at a time, so there is room for it. If the child has gone, the
  // read finds its last answer or the socket's end.
  const std::array words{static_cast<std::uint64_t>(request), seed};
  ::send(socket_, words.data(), sizeof words, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (is_on_one_cpu_ && answers_quickly_) {
    pollfd readable{.fd = socket_, .events = POLLIN, .revents = 0};
    ::poll(&readable, 1, longest_wait_ms);
  }
  std::array<std::uint64_t, 2> header{};
  co_await receive(asio::buffer(header));
  answers_quickly_ = std::chrono::steady_clock::now() - start < quick;

  const auto [has_failed, size] = header;
  if (size > longest_answer) {
    fail(Errc::bad_format, "Gymnasium's \"{}\" sent {} bytes, over the limit of 256 MiB", id_,
         size);
  }
  std::string answer(size, '\0');
  if (size > 0) co_await receive(asio::buffer(answer));
  if (has_failed != 0) fail(Errc::failed, "Gymnasium's \"{}\", in {}: {}", id_, python_, answer);
  co_return answer;
}

Task<> GymProcess::receive(asio::mutable_buffer rest) {
  rest += std::max<ssize_t>(::recv(socket_, rest.data(), rest.size(), MSG_DONTWAIT), 0);
  if (rest.size() == 0) co_return;
  ChildProcess::Socket& watched = child_->socket();
  if (!watched.is_open()) watched.assign({}, socket_);
  const auto [error, received] =
      co_await asio::async_read(watched, rest, asio::as_tuple(asio::use_awaitable));
  if (is_on_one_cpu_) watched.release();
  if (!error) co_return;
  if (error == asio::error::operation_aborted) std::rethrow_exception(cancelled_error());
  const auto wait = [child = child_] { return child->wait().description; };
  const std::string ending = co_await self_.async_run_blocking(wait);
  fail(Errc::failed, "the process of Gymnasium's \"{}\", {}, {}", id_, python_, ending);
}

}  // namespace troupe::detail
