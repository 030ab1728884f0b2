#include "actors/core/supervision/worker.hpp"

#include <array>
#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/co_spawn.hpp>

namespace troupe {
namespace detail {

/// Keeps the actor and the body alive for as long as the coroutine exists. Its destructor runs
/// whether the coroutine finishes or is destroyed while suspended.
struct WorkerActor::BodyGuard final : emergency::Allocated<BodyGuard> {
  BodyGuard(std::shared_ptr<WorkerActor> actor, std::shared_ptr<const WorkerBody> running)
      : self(std::move(actor)), body(std::move(running)) {}
  BodyGuard(const BodyGuard&) = delete;
  BodyGuard& operator=(const BodyGuard&) = delete;
  ~BodyGuard() {
    self->cancellation_.slot().clear();  // The slot holds the executor, and so the actor.
    self->has_ended_ = true;
    if (self->crash_) self->ended_.fail(self->crash_);
    // Asio is unwinding: it had no memory to start the body, or to report that the body had ended.
    if (std::uncaught_exceptions() > unwinding) self->ended_.fail(emergency::out_of_memory());
  }

  std::shared_ptr<WorkerActor> self;
  std::shared_ptr<const WorkerBody> body;
  int unwinding = std::uncaught_exceptions();
};

Task<> WorkerActor::run_body(const WorkerBody* body, Worker self) {
  if (!self.stop_requested()) co_await (*body)(self);
}

void WorkerActor::on(Begin& message) {
  const std::shared_ptr<WorkerActor> self = shared(*this);
  const asio::any_io_executor executor = EndpointExecutor(self);
  // If `co_spawn` cannot allocate the coroutine's first step, Asio allocates again in a destructor,
  // which ends the process. This empty handler allocates first. It either throws here, which is
  // safe, or leaves a large enough block in Asio's cache for this thread.
  asio::dispatch(executor, [padding = std::array<char, 256>()] { std::ignore = padding; });
  const WorkerBody* body = message.body.get();
  ended_ = std::move(message.reply);
  auto ended = [this, guard = std::make_unique<BodyGuard>(self, std::move(message.body))](
                   std::exception_ptr error) mutable {
    guard.reset();
    ended_.answer(std::move(error), {});
  };
  asio::co_spawn(executor, run_body(body, Worker(self)),
                 asio::bind_cancellation_slot(cancellation_.slot(), std::move(ended)));
}

void WorkerActor::on(Cancel& message) {
  try {
    cancellation_.emit(asio::cancellation_type::terminal);
  } catch (const std::bad_alloc&) {  // Try again, until the stop deadline abandons the worker.
    send_at(*this, clock().after(std::chrono::milliseconds(1)), message);
  }
}

void WorkerActor::on(Abandon& /*message*/) {
  // The next incarnation should not start before this one's local variables are destroyed. If the
  // body awaits a request, they soon will be, and `BodyGuard` reports the end. Otherwise they may
  // never be, so the end is reported now.
  if (!crash_) crash_ = cancelled_error();
  if (!never_resume()) ended_.fail(crash_);
}

void WorkerActor::on(Crash& /*message*/) {
  cancellation_.emit(asio::cancellation_type::terminal);
  never_resume();
}

void WorkerActor::crash(std::exception_ptr error) {
  crash_ = std::move(error);
  send(*this, Crash{});
}

bool WorkerActor::never_resume() {
  mailbox().discard_from_now_on();
  emergency::Vector<Pending> requests;
  {
    const std::lock_guard lock(requests_mutex_);
    for (const Pending* request : requests_) requests.push_back(*request);
  }
  for (const Pending& request : requests) request.target->withdraw(request.id);
  return !requests.empty();
}

void WorkerActor::request_stop() {
  if (!stop_requested_.exchange(true)) send(*this, Cancel{});
}

void WorkerActor::execute(ActionPtr handler) { post(std::move(handler), typeid(Resume)); }

void WorkerActor::begin_waiting(const Pending& request) {
  const std::lock_guard lock(requests_mutex_);
  requests_.push_back(&request);
}

void WorkerActor::end_waiting(const Pending& request) noexcept {
  const std::lock_guard lock(requests_mutex_);
  std::erase(requests_, &request);
}

void WorkerActor::describe(ActorSnapshot& snapshot) const {
  const std::lock_guard lock(requests_mutex_);
  for (const Pending* request : requests_) {
    snapshot.waiting_for.push_back(
        fmt::format("{} on \"{}\"", request->operation, request->target->path()));
  }
  const bool busy = mailbox().is_busy();
  if (!busy && requests_.empty()) snapshot.waiting_for.emplace_back(outside_the_runtime);
  snapshot.state = stop_requested_ ? ActorState::stopping
                   : busy          ? ActorState::running
                                   : ActorState::waiting;
}

WorkerSlot::WorkerSlot(Place place, WorkerBody body, OnFailure on_final_failure,
                       std::shared_ptr<InboxActor> inbox)
    : Member(std::move(place), Role::runner),
      body_(std::make_shared<const WorkerBody>(std::move(body))),
      on_final_failure_(std::move(on_final_failure)),
      inbox_(std::move(inbox)) {}

void WorkerSlot::begin(Reply<void> ended) noexcept {
  try {
    const std::lock_guard lock(mutex_);
    incarnation_ = std::make_shared<WorkerActor>(place(), inbox_, incarnations_++);
  } catch (...) {
    return ended.fail(std::current_exception());
  }
  send(*incarnation_, WorkerActor::Begin{body_, std::move(ended)});
}

void WorkerSlot::note_ended() {
  const std::lock_guard lock(mutex_);
  incarnation_ = nullptr;
}

void WorkerSlot::retire(const std::exception_ptr& failure, bool was_stopped) {
  if (failure) on_final_failure_(failure);
  if (inbox_) {
    const auto ended = [&] {
      return make_error(was_stopped ? Errc::cancelled : Errc::closed, "worker \"{}\" has ended",
                        place().path());
    };
    send(*inbox_, InboxActor::Close{failure ? failure : emergency::error_from(ended)});
  }
  on_final_failure_ = nullptr;
  body_ = nullptr;
}

ActorSnapshot WorkerSlot::describe() const {
  const std::lock_guard lock(mutex_);
  ActorSnapshot snapshot{.path = place().path(),
                         .kind = "worker",
                         .state = incarnations_ == 0 ? ActorState::running : ActorState::restarting,
                         .mailbox = inbox_ ? inbox_->depth() : 0,
                         .restarts = std::max<std::int64_t>(0, incarnations_ - 1)};
  if (incarnation_) incarnation_->describe(snapshot);
  return snapshot;
}

std::exception_ptr blamed_on_worker(const std::string& path,
                                    const std::exception_ptr& cause) noexcept {
  return emergency::error_from(
      [&] { return Error::blame(fmt::format("worker \"{}\"", path), cause); });
}

}  // namespace detail

const std::string& Worker::name() const noexcept { return actor_->name_; }
const std::string& Worker::path() const noexcept { return actor_->path_; }
std::int64_t Worker::restarts() const noexcept { return actor_->restarts_; }
bool Worker::stop_requested() const noexcept { return actor_->stop_requested_; }
std::chrono::steady_clock::time_point Worker::now() const noexcept { return actor_->clock().now(); }
const std::shared_ptr<detail::Endpoint>& Worker::sleep_service() const noexcept {
  return actor_->sleep_service_;
}
std::shared_ptr<detail::Endpoint> Worker::endpoint() const noexcept { return actor_; }
std::shared_ptr<detail::Endpoint> Worker::inbox() const noexcept { return actor_->inbox_; }

void Worker::run_blocking(detail::ActionPtr action) const {
  actor_->scheduler().run_blocking(std::move(action));
}

}  // namespace troupe
