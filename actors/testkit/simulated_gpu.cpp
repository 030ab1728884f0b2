#include "actors/testkit/simulated_gpu.hpp"

#include <fmt/core.h>

#include <cstring>
#include <deque>

#include "actors/testkit/race_detector.hpp"
#include "kernels/device/host.hpp"

namespace troupe::detail {
namespace simulation {
namespace {

using kernels::Index;
using kernels::device::Kernel;  // These two hide troupe's own.
using kernels::device::Span;
using namespace kernels::device;

class Streams;

class StreamActor final : public Actor {
 public:
  struct Command {
    std::shared_ptr<Streams> streams;
  };

  StreamActor(std::shared_ptr<Host> host, std::string path, Stream stream)
      : Actor(std::move(host), "stream", false), path_(std::move(path)), stream_(stream) {}

  const std::string& path() const override { return path_; }
  void on(Command& message);

 private:
  std::string path_;
  Stream stream_;
};

/// The commands that a device has yet to run. They can outlive the `Gpu` that issued them.
class Streams : public std::enable_shared_from_this<Streams> {
 public:
  struct Command {
    std::function<void()> run;  ///< Skipped once the device has failed.
    std::function<void(const char*)> notice{};
    RaceDetector::Ticks ticks{};
  };

  Streams(const std::shared_ptr<Host>& host, std::string device, SimulationOptions given)
      : name(std::move(device)), options(std::move(given)) {
    for (const auto& [stream, purpose] : {std::pair(Stream::upload, "upload"),
                                          {Stream::compute, "compute"},
                                          {Stream::download, "download"}}) {
      queue_of(stream).actor =
          std::make_shared<StreamActor>(host, fmt::format("({} {})", name, purpose), stream);
    }
  }

  /// Calls `check(detector)` under the lock. If that throws, the device fails.
  template <class Check>
  void inspect(Check check) {
    const std::lock_guard lock(mutex_);
    guarded([&] { check(detector_); });
  }

  /// Queues `command` on `stream`. `declare(detector)` must say which memory the command touches.
  template <class Declare>
  void add(Stream stream, const char* what, Command command, Declare declare) {
    std::unique_lock lock(mutex_);
    command.ticks = detector_.begin(stream, what);
    guarded([&] { declare(detector_); });
    notices += command.notice ? 1 : 0;
    queue_of(stream).commands.push_back(std::move(command));
    wake(lock);
  }

  void do_next(Stream stream) {
    std::unique_lock lock(mutex_);
    StreamQueue& queue = queue_of(stream);
    const Command command = std::move(queue.commands.front());
    queue.commands.pop_front();
    if (command.run) guarded(command.run);
    if (command.notice) detector_.note_completed(command.ticks);
    notices -= command.notice ? 1 : 0;
    ++queue.done;
    queue.is_scheduled = false;
    const std::string failure = fault;
    wake(lock);
    if (command.notice) command.notice(failure.empty() ? nullptr : failure.c_str());
  }

  std::string failure() {
    const std::lock_guard lock(mutex_);
    return fault;
  }

  const std::string name;
  const SimulationOptions options;
  // The lock guards these two. Commands and checks run under it, and so may use them.
  std::string fault;
  int notices = 0;  ///< The callbacks that are queued and have not been called yet.

 private:
  struct StreamQueue {
    std::shared_ptr<StreamActor> actor;
    std::deque<Command> commands;
    std::int64_t done = 0;
    bool is_scheduled = false;
  };

  StreamQueue& queue_of(Stream stream) { return queues_[RaceDetector::number(stream)]; }

  template <class Action>
  void guarded(const Action& action) {
    try {
      if (fault.empty()) action();
    } catch (const std::exception& mistake) {
      fault = mistake.what();
      if (options.report) options.report(fmt::format("On {}, {}.\n", name, fault));
    }
  }

  /// Releases the lock, and sends a message to each stream whose next command can run.
  void wake(std::unique_lock<std::mutex>& lock) {
    std::vector<StreamActor*> ready;
    for (StreamQueue& queue : queues_) {
      bool can_go = !queue.is_scheduled && !queue.commands.empty();
      for (std::size_t i = 0; can_go && i < queues_.size(); ++i)
        can_go = &queues_[i] == &queue || queues_[i].done >= queue.commands.front().ticks[i];
      queue.is_scheduled |= can_go;
      if (can_go) ready.push_back(queue.actor.get());
    }
    lock.unlock();
    for (StreamActor* actor : ready) send(*actor, StreamActor::Command{shared_from_this()});
  }

  std::mutex mutex_;
  RaceDetector detector_;
  std::array<StreamQueue, 3> queues_;
};

void StreamActor::on(Command& message) { message.streams->do_next(stream_); }

void declare_launch(RaceDetector& detector, const Kernel& kernel, const Arguments& arguments) {
  for (const Span& input : arguments.in) detector.touch(input, false);
  detector.touch(arguments.out, true);
  if (may_refuse(kernel)) detector.touch({arguments.refusal, sizeof(Refusal)}, true);
  const auto* descend = std::get_if<ApplyOptimizer>(&kernel.work);
  for (Index i = 0, begin = 0; descend != nullptr && begin < kernel.elements; ++i) {
    const auto& [state, gradient, end] = descend->parameters.at(i);
    const Index bytes = (end - std::exchange(begin, end)) * size_of(kernel.dtype);
    detector.touch({const_cast<void*>(gradient), bytes}, false);
    for (const auto [before, after] : {state.weights, state.first, state.second}) {
      if (after == nullptr) continue;
      detector.touch({const_cast<void*>(before), bytes}, false);
      detector.touch({after, bytes}, true);
    }
  }
}

class Gpu final : public Backend {
 public:
  explicit Gpu(std::shared_ptr<Streams> streams) : streams_(std::move(streams)) {}

  void* allocate(Index bytes) override {
    if (const std::string fault = streams_->failure(); !fault.empty())
      throw std::runtime_error(fault);
    std::unique_lock lock(mutex_);
    if (bytes > streams_->options.bytes - used_) return nullptr;
    used_ += bytes;
    const Span span = add_block(bytes);
    lock.unlock();
    streams_->add(Stream::compute, "an allocation", {}, [&](RaceDetector& detector) {
      detector.add(span);
      detector.touch(span, true);
    });
    return span.data;
  }

  void free(void* memory) noexcept override {
    std::unique_lock lock(mutex_);
    const Block block = remove_block(memory);
    used_ -= block ? std::ssize(*block) : 0;
    lock.unlock();
    streams_->add(Stream::compute, "a free", {[block] {}},
                  [&](RaceDetector& detector) { detector.remove(memory); });
  }

  void* allocate_pinned(Index bytes) override {
    std::unique_lock lock(mutex_);
    const Span span = add_block(bytes);
    lock.unlock();
    streams_->inspect([&](RaceDetector& detector) { detector.add(span); });
    return span.data;
  }

  void free_pinned(void* memory) noexcept override {
    streams_->inspect([&](RaceDetector& detector) { detector.remove_now(memory); });
    const std::lock_guard lock(mutex_);
    remove_block(memory);
  }

  void upload(void* to, const void* pinned, Index bytes) override {
    const auto* first = static_cast<const std::byte*>(pinned);
    const auto copy = [=, given = std::vector(first, first + bytes)] {
      if (std::memcmp(first, given.data(), bytes) != 0)
        throw std::logic_error("the host has changed the source of an upload before its end");
      std::memcpy(to, first, bytes);
    };
    add_copy(Stream::upload, "an upload", copy, {to, bytes}, pinned);
  }

  void download(void* pinned, const void* from, Index bytes) override {
    add_copy(
        Stream::download, "a download", [=] { std::memcpy(pinned, from, bytes); }, {pinned, bytes},
        from);
  }

  void launch(const Kernel& kernel, const Arguments& arguments, const LibraryCall* /*call*/,
              void* /*workspace*/) override {
    if (recording_ != nullptr) {
      recording_->launches.emplace_back(kernel, arguments);
      return;
    }
    const auto run = [&streams = *streams_, kernel, arguments] {
      if (!streams.options.should_fail || !streams.options.should_fail(streams.name))
        return run_on_host(kernel, arguments);
      streams.fault = "an injected fault";
    };
    streams_->add(Stream::compute, "a kernel", {run},
                  [&](RaceDetector& detector) { declare_launch(detector, kernel, arguments); });
  }

  std::unique_ptr<Recording> record(const std::function<void()>& launches) override {
    auto recording = std::make_unique<Launches>();
    recording_ = recording.get();
    launches();
    recording_ = nullptr;
    return recording;
  }

  void replay(const Recording& recording) override {
    for (const auto& [kernel, arguments] : static_cast<const Launches&>(recording).launches)
      launch(kernel, arguments, nullptr, nullptr);
  }

  void order(Stream earlier, Stream later) override {
    streams_->inspect([&](RaceDetector& detector) { detector.order(earlier, later); });
  }

  void notify(std::function<void(const char*)> done) noexcept override {
    streams_->add(Stream::download, "a notice", {.notice = std::move(done)}, [](RaceDetector&) {});
  }

  std::unique_ptr<LibraryCall> prepare(const Kernel& /*kernel*/) override { return nullptr; }
  void trim() noexcept override {
    streams_->inspect([&](RaceDetector&) {
      if (streams_->notices > 0) throw std::logic_error("a trim waits for work that is in flight");
    });
  }

 private:
  using Block = std::shared_ptr<std::vector<std::byte>>;

  struct Launches final : Recording {
    std::vector<std::pair<Kernel, Arguments>> launches;
  };

  // These two are called with the lock held.
  Span add_block(Index bytes) {
    // As floats these bytes are NaN, so a read of uninitialised memory shows in the results.
    const auto block = std::make_shared<std::vector<std::byte>>(bytes, std::byte{0xFF});
    blocks_.emplace(block->data(), block);
    return {block->data(), bytes};
  }
  Block remove_block(void* memory) {
    const auto found = blocks_.extract(memory);
    return found ? found.mapped() : nullptr;
  }

  void add_copy(Stream stream, const char* what, std::function<void()> copy, Span to,
                const void* from) {
    streams_->add(stream, what, {std::move(copy)}, [&](RaceDetector& detector) {
      detector.touch({const_cast<void*>(from), to.bytes}, false);
      detector.touch(to, true);
    });
  }

  std::shared_ptr<Streams> streams_;
  Launches* recording_ = nullptr;
  std::mutex mutex_;
  std::map<void*, Block> blocks_;
  Index used_ = 0;
};

class SimulatedDriver final : public Driver {
 public:
  SimulatedDriver(const std::shared_ptr<Host>& host, SimulationOptions options)
      : host_(host), options_(std::move(options)) {}

  std::vector<Description> devices() const override {
    return std::vector(std::max(options_.gpus, 0), Description{"simulated", options_.bytes});
  }

  std::unique_ptr<Backend> open(int index, bool /*allow_tf32*/) const override {
    if (index >= options_.gpus)
      throw std::runtime_error(fmt::format("the simulation's number of GPUs is {}", options_.gpus));
    return std::make_unique<Gpu>(
        std::make_shared<Streams>(host_.lock(), to_string(Device::cuda(index)), options_));
  }

 private:
  std::weak_ptr<Host> host_;  // Weak, because the host owns this driver.
  SimulationOptions options_;
};

}  // namespace
}  // namespace simulation

std::shared_ptr<const kernels::device::Driver> simulate_gpus(const std::shared_ptr<Host>& host,
                                                             SimulationOptions options) {
  return std::make_shared<simulation::SimulatedDriver>(host, std::move(options));
}

}  // namespace troupe::detail
