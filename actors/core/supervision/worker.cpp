#include "actors/core/supervision/worker.hpp"

#include <array>
#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/co_spawn.hpp>

namespace troupe {
namespace detail {

/// Lasts as long as the body's coroutine, whether that finishes or is destroyed.
struct WorkerActor::Ending final : emergency::Allocated<Ending> {
  Ending(std::shared_ptr<WorkerActor> actor, std::shared_ptr<const WorkerBody> running)
      : self(std::move(actor)), body(std::move(running)) {}
  Ending(const Ending&) = delete;
  Ending& operator=(const Ending&) = delete;
  ~Ending() {
    self->cancellation_.slot().clear();  // It holds the executor, and so the actor.
    self->has_ended_ = true;
    if (self->crash_) self->ended_.fail(self->crash_);
    // Asio had no memory with which to start the body, or to say that it has ended.
    if (std::uncaught_exceptions() > unwinding) self->ended_.fail(emergency::out_of_memory());
  }

  std::shared_ptr<WorkerActor> self;
  std::shared_ptr<const WorkerBody> body;
  int unwinding = std::uncaught_exceptions();
};

Task<> WorkerActor::live(const WorkerBody* body, Worker self) {
  if (!self.stop_requested()) co_await (*body)(self);
}

void WorkerActor::on(Begin& message) {
  const std::shared_ptr<WorkerActor> self = shared(*this);
  const asio::any_io_executor executor = EndpointExecutor(self);
  // If Asio cannot allocate the coroutine's first step, it allocates again in a destructor. This
  // throws instead, or leaves a large enough block in the thread's cache.
  asio::dispatch(executor, [room = std::array<char, 256>()] { std::ignore = room; });
  const WorkerBody* body = message.body.get();
  ended_ = std::move(message.reply);
  auto ended = [this, ending = std::make_unique<Ending>(self, std::move(message.body))](
                   std::exception_ptr error) mutable {
    ending.reset();
    ended_.answer(std::move(error), {});
  };
  asio::co_spawn(executor, live(body, Worker(self)),
                 asio::bind_cancellation_slot(cancellation_.slot(), std::move(ended)));
}

void WorkerActor::on(Cancel& message) {
  try {
    cancellation_.emit(asio::cancellation_type::terminal);
  } catch (const std::bad_alloc&) {  // It tries until the stop deadline discards its mail.
    send_at(*this, clock().after(std::chrono::milliseconds(1)), message);
  }
}

void WorkerActor::on(Abandon& /*message*/) {
  // The next life must not begin before this one's locals are destroyed, if that is sure to come.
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
    life_ = std::make_shared<WorkerActor>(place(), inbox_, lives_++);
  } catch (...) {
    return ended.fail(std::current_exception());
  }
  send(*life_, WorkerActor::Begin{body_, std::move(ended)});
}

void WorkerSlot::note_ended() {
  const std::lock_guard lock(mutex_);
  life_ = nullptr;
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
                         .state = lives_ == 0 ? ActorState::running : ActorState::restarting,
                         .mailbox = inbox_ ? inbox_->depth() : 0,
                         .restarts = std::max<std::int64_t>(0, lives_ - 1)};
  if (life_) life_->describe(snapshot);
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
