#include "actors/jobs/rl/gym_process.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/read.hpp>

#include "actors/core/scheduler/threads.hpp"
#include "actors/core/supervision/worker.hpp"
#include "actors/jobs/rl/child_process.hpp"
#include "actors/jobs/rl/gym_adapter.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

/// What gym_adapter.py is started with.
struct AdapterProgram {
  /// Each argument is KIND:NAME=TEXT.
  void add(std::string_view kind, std::string_view key, const auto& text) {
    arguments.push_back(fmt::format("{}:{}={}", kind, key, text));
    if (arguments.back().find('\0') != std::string::npos || key.find('=') != std::string_view::npos)
      fail(Errc::invalid_argument, "Gymnasium's {} \"{}\" holds a NUL, or = in its name", kind,
           key);
  }

  std::string name;
  std::string python;
  std::vector<std::string> arguments{};
  std::string input{};
};

/// Runs gym_adapter.py in a child process, and exchanges messages with it.
class GymProcess final : public GymConnection {
 public:
  GymProcess(const Worker& self, const AdapterProgram& program, std::int64_t count,
             const MemoryFile& memory);
  GymProcess(const GymProcess&) = delete;
  GymProcess& operator=(const GymProcess&) = delete;
  ~GymProcess() override;

  Task<std::string> ask(GymRequest request, std::uint64_t seed) override;

 private:
  Task<> receive(asio::mutable_buffer rest);
  [[noreturn]] void fail_with(std::string_view answer) const;

  Worker self_;
  std::string id_;
  std::string python_;
  std::shared_ptr<ChildProcess> child_;
  // On one CPU, the child runs only while this process does not. A wait on the socket thread then
  // overlaps nothing, and adds a third context switch to each step. So the socket is taken from
  // that thread, and while answers come quickly, the worker waits for them where it is.
  int socket_ = -1;
  bool is_on_one_cpu_ = is_confined_to_one_cpu();
  bool answers_quickly_ = false;
};

GymProcess::GymProcess(const Worker& self, const AdapterProgram& program, std::int64_t count,
                       const MemoryFile& memory)
    : self_(self), id_(program.name), python_(program.python) {
  std::vector<std::string> command{python_, "-c", gym_adapter,
                                   fmt::format("setting:count={}", count)};
  std::ranges::copy(program.arguments, std::back_inserter(command));
  const MemoryFile input;
  input.write(program.input);
  child_ = std::make_shared<ChildProcess>(
      WorkerActor::of(self).host()->scheduler, std::move(command),
      ChildFiles{.shared = memory.descriptor(), .input = input.descriptor()});
  socket_ = child_->socket().native_handle();
  if (is_on_one_cpu_) child_->socket().release();
}

GymProcess::~GymProcess() {
  if (!child_->socket().is_open()) ::close(socket_);
}

Task<std::string> GymProcess::ask(GymRequest request, std::uint64_t seed) {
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
  if (has_failed != 0) fail_with(answer);
  co_return answer;
}

void GymProcess::fail_with(std::string_view answer) const {
  const std::size_t end = std::min(answer.find('\0'), answer.size());
  const std::string text =
      fmt::format("Gymnasium's \"{}\", in {}: {}", id_, python_, answer.substr(0, end));
  if (end == answer.size()) throw Error(Errc::failed, text);
  throw Error::blame(
      {}, std::make_exception_ptr(PythonException(text, std::string(answer.substr(end + 1)))));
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

GymConnector connector_of(AdapterProgram program) {
  return
      [shared = std::make_shared<const AdapterProgram>(std::move(program))](
          const Worker& self, std::int64_t count, const std::shared_ptr<const MemoryFile>& memory) {
        return std::make_unique<GymProcess>(self, *shared, count, *memory);
      };
}

}  // namespace

GymConnector gym_processes(const std::string& id, const rl::GymnasiumOptions& options) {
  AdapterProgram program{id, options.python};
  program.add("setting", "id", id);
  if (options.flatten_observations) program.add("setting", "flatten_observations", "");
  if (options.joint_actions) program.add("setting", "joint_actions", "");
  for (const auto& [name, text] : options.arguments) program.add("argument", name, text);
  if (options.max_episode_steps)
    program.add("argument", "max_episode_steps", *options.max_episode_steps);
  if (options.renders) program.add("argument", "render_mode", "rgb_array");
  for (std::size_t i = 0; i < options.wrappers.size(); ++i)
    program.add("wrapper", std::to_string(i), options.wrappers[i]);
  for (const PythonModule& module : gym_modules) program.add("module", module.name, module.text);
  return connector_of(std::move(program));
}

GymConnector gym_processes(std::string name, std::string python, std::string factory) {
  return connector_of(
      {.name = std::move(name), .python = std::move(python), .input = std::move(factory)});
}

}  // namespace troupe::detail
