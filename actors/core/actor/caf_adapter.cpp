#include "actors/core/actor/caf_adapter.hpp"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <thread>

#include "actors/core/actor/caf_coordinator.hpp"
#include "actors/core/scheduler/brief_mutex.hpp"
#include "actors/core/scheduler/unheard.hpp"

// g++ and clang announce ThreadSanitizer in different ways.
#ifdef __SANITIZE_THREAD__
#define TROUPE_THREAD_SANITIZER
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define TROUPE_THREAD_SANITIZER
#endif
#endif

#ifdef TROUPE_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

namespace troupe::detail {
namespace {

// A mailbox's atomics are in the CAF library, which is not instrumented. These calls tell
// ThreadSanitizer about the ordering that those atomics give.
#ifdef TROUPE_THREAD_SANITIZER
void announce_release(void* address) { __tsan_release(address); }
void announce_acquire(void* address) { __tsan_acquire(address); }
#else
void announce_release(void* /*address*/) {}
void announce_acquire(void* /*address*/) {}
#endif

// How many messages an actor handles before it yields its thread. An actor that runs a user's code
// handles one, so that the request which that code has just sent is served next.
constexpr std::size_t library_turn = 32;
constexpr std::size_t user_turn = 1;
// When a worker's call is answered at once, the worker continues within the same turn, without
// going through its mailbox. After this long it yields anyway, so that other actors can run.
constexpr std::chrono::microseconds longest_inline_time{50};

// `CafActor::state` has two flags in its low bits. The bits above them count the unfinished
// messages, plus one while a turn is scheduled or running. So 0 means that the actor is idle.
constexpr int entered = 1;        // A thread is between `try_enter` and `leave`.
constexpr int turn_deferred = 2;  // Mail came meanwhile, so `leave` must submit a turn.
constexpr int one_pending = 4;

/// CAF cannot survive a failed allocation while it makes or destroys a system. So this first tests
/// for a block that is far larger than what CAF needs.
bool has_room_for_a_system() noexcept {
  void* volatile const block = ::operator new(std::size_t{96} << 10U, std::nothrow);
  ::operator delete(block);
  return block != nullptr;
}

struct Config final : caf::actor_system_config {
  Config(Scheduler& scheduler, Clock& clock) {
    module_factories.emplace_back([&](caf::actor_system& system) -> caf::actor_system::module* {
      return new CafCoordinator(system, scheduler, clock);
    });
  }
};

/// The only message that troupe sends through CAF. It carries an action, and CAF sees no content.
struct Envelope final : caf::mailbox_element, emergency::Allocated<Envelope> {
  explicit Envelope(ActionPtr held)
      : mailbox_element(nullptr, caf::make_message_id(), {}), action(std::move(held)) {}

  caf::type_erased_tuple& content() override { return nothing; }
  const caf::type_erased_tuple& content() const override { return nothing; }
  caf::message move_content_to_message() override { return {}; }
  caf::message copy_content_to_message() const override { return {}; }

  ActionPtr action;
  caf::empty_type_erased_tuple nothing;
};

class CafActor final : public caf::event_based_actor {
 public:
  explicit CafActor(caf::actor_config& config) : event_based_actor(config) {}

  /// CAF ends an actor that has no behavior, so this one has a handler that is never used.
  caf::behavior make_behavior() override {
    return {[](int /*never_sent*/) {}};
  }

  /// CAF's version allocates an exit reason, which could throw in a destructor.
  void on_destroy() override { cleanup(caf::error(), nullptr); }

  /// Nobody else has the actor's address, so every message is an envelope, and needs no matching.
  caf::invoke_message_result consume(caf::mailbox_element& element) override {
    announce_acquire(this);
    runner.store(std::this_thread::get_id(), std::memory_order_relaxed);
    continuations = 0;
    continuation = std::move(static_cast<Envelope&>(element).action);
    while (const ActionPtr action = std::move(continuation)) {
      try {
        if (!discards) action->run();
      } catch (...) {  // CAF would end the actor, and strand the rest of its mail.
        write_unheard(std::current_exception(), "a handler threw: ");
      }
    }
    runner.store({}, std::memory_order_relaxed);
    state.fetch_sub(one_pending, std::memory_order_relaxed);
    announce_release(this);
    return caf::invoke_message_result::consumed;
  }

  bool is_running_here() const noexcept {
    return runner.load(std::memory_order_relaxed) == std::this_thread::get_id();
  }

  std::atomic<int> state = 0;
  std::atomic<std::thread::id> runner;
  bool discards = false;
  ActionPtr continuation;  // Runs right after the current action, bypassing the mailbox.
  int continuations = 0;
  Clock::Time inline_deadline;
};

}  // namespace

struct ActorSystem::Parts {
  Parts(Scheduler& host, Clock& time)
      : scheduler(host), clock(time), config(host, time), system(config) {
    system.await_actors_before_shutdown(false);
  }

  CafCoordinator& coordinator() { return static_cast<CafCoordinator&>(system.scheduler()); }

  Scheduler& scheduler;
  Clock& clock;
  Config config;
  caf::actor_system system;
  Parts* next_deferred = nullptr;
};

ActorSystem::ActorSystem(Scheduler& scheduler, Clock& clock) {
  if (!has_room_for_a_system()) throw std::bad_alloc();
  parts_ = std::make_unique<Parts>(scheduler, clock);
  release_thread();
}

ActorSystem::~ActorSystem() {
  release_thread();
  // CAF's destructor waits until no thread refers to the system's logger. A user's thread that has
  // spawned a CAF actor keeps such a reference until it exits or uses another system. In that case,
  // and when the heap is full, the system goes on a list, and a later call of this destructor
  // destroys it. Its scheduler and clock are gone by then, but a system with no actors uses
  // neither.
  static std::atomic<Parts*> deferred = nullptr;
  parts_->next_deferred = deferred.exchange(nullptr);
  for (Parts* next = parts_.release(); next != nullptr;) {
    Parts* const ended = std::exchange(next, next->next_deferred);
    if (ended->system.logger().unique() && has_room_for_a_system()) {
      delete ended;
      continue;
    }
    ended->next_deferred = deferred.load();
    while (!deferred.compare_exchange_weak(ended->next_deferred, ended)) {
    }
  }
}

void ActorSystem::enable_user_actors(std::weak_ptr<void> owner) {
  parts_->coordinator().enable_user_actors(std::move(owner));
  release_thread();
}

void ActorSystem::stop_user_actors(Reply<void> reply) {
  parts_->coordinator().stop_user_actors(std::move(reply));
}
caf::actor_system& ActorSystem::native() { return parts_->system; }

void ActorSystem::release_thread() {
  if (caf::logger::current_logger() == &native().logger())
    caf::logger::set_current_actor_system(nullptr);
}

/// The runnable that runs a mailbox's messages. When a message makes an idle actor ready, CAF tells
/// the sender's execution unit. `post` passes a unit that only notes this, and then submits the
/// runnable to the receiver's scheduler, which matters when the sender belongs to another runtime.
class Mailbox::Turn final : public Runnable {
 public:
  Turn(ActorSystem::Parts& parts, const Endpoint& endpoint, bool is_user_code)
      : scheduler_(parts.scheduler),
        clock_(parts.clock),
        endpoint_(endpoint),
        is_stepped_(scheduler_.is_stepped()),
        messages_(is_user_code || is_stepped_ ? user_turn : library_turn),
        handle_(parts.system.spawn<CafActor, caf::hidden + caf::lazy_init>()),
        actor_(static_cast<CafActor&>(*caf::actor_cast<caf::abstract_actor*>(handle_))),
        unit_(parts.system) {
    runs_user_code = is_user_code;
    // CAF would do this in the first turn, where a failed allocation would strand the messages.
    actor_.initialize();
  }

  CafActor& actor() const { return actor_; }

  void post(ActionPtr action, Owner& owner) {
    if (may_continue_inline()) {
      actor_.continuation = std::move(action);
      return;
    }
    caf::mailbox_element_ptr element(new Envelope(std::move(action)));
    Unit sender(unit_.system());
    actor_.state.fetch_add(one_pending, std::memory_order_relaxed);
    announce_release(&actor_);
    actor_.enqueue(std::move(element), &sender);
    if (!sender.made_ready) return;
    announce_acquire(&actor_);
    owner_ = owner.shared_from_this();
    int state = actor_.state.load(std::memory_order_relaxed);
    const auto with_turn = [&] {
      return state + one_pending + ((state & entered) * turn_deferred);
    };
    while (!actor_.state.compare_exchange_weak(state, with_turn(), std::memory_order_acq_rel)) {
    }
    if ((state & entered) == 0) scheduler_.submit(*this, Scheduler::Priority::next);
  }

  bool try_enter() noexcept {
    constexpr int most_tries = 32;  // A thread that has entered leaves soon.
    int state = 0;
    for (int tries = 0; !is_stepped_ && tries < most_tries; ++tries) {
      if (state == 0 &&
          actor_.state.compare_exchange_strong(state, entered, std::memory_order_acquire))
        return true;
      if ((state & ~entered) != 0 || (tries == 0 && scheduler_.note_collision())) break;
      relax();
      state = actor_.state.load(std::memory_order_relaxed);
    }
    return false;
  }

  void leave() noexcept {
    int state = entered;
    if (actor_.state.compare_exchange_strong(state, 0, std::memory_order_release)) return;
    state = actor_.state.fetch_and(~(entered | turn_deferred), std::memory_order_acq_rel);
    if ((state & turn_deferred) != 0) scheduler_.submit(*this, Scheduler::Priority::next);
  }

  void run() noexcept override {
    // Once the actor has gone idle, a sender may set `owner_` again.
    std::shared_ptr<void> owner = std::move(owner_);
    announce_release(&actor_);
    if (actor_.resume(&unit_, messages_) == caf::resumable::resume_later) {
      owner_ = std::move(owner);
      scheduler_.submit(*this, Scheduler::Priority::last);
    } else {
      actor_.state.fetch_sub(one_pending, std::memory_order_release);
      actor_.intrusive_ptr_release_impl();  // The reference that CAF took for its scheduler.
    }
  }

  Label label() const noexcept override { return {&endpoint_}; }

 private:
  struct Unit final : caf::execution_unit {
    explicit Unit(caf::actor_system& system) : execution_unit(&system) {}
    void exec_later(caf::resumable* /*actor*/) override { made_ready = true; }
    bool made_ready = false;
  };

  /// Whether an action that the actor posts to itself may run right after the current one,
  /// bypassing the mailbox and the scheduler. No other message may be waiting: the count must be 2,
  /// for the current message and its turn.
  bool may_continue_inline() {
    if (!runs_user_code || is_stepped_ || !actor_.is_running_here() || actor_.continuation ||
        actor_.state.load(std::memory_order_relaxed) != 2 * one_pending) {
      return false;
    }
    const int number = actor_.continuations++;
    if (number == 0) actor_.inline_deadline = clock_.now() + longest_inline_time;
    // Reading the clock each time would add a tenth to a quick call.
    return number % 4 != 1 || clock_.now() < actor_.inline_deadline;
  }

  Scheduler& scheduler_;
  Clock& clock_;
  const Endpoint& endpoint_;
  bool is_stepped_;
  std::size_t messages_;
  caf::actor handle_;
  CafActor& actor_;
  Unit unit_;
  std::shared_ptr<void> owner_;
};

Mailbox::Mailbox(ActorSystem& system, const Endpoint& actor, bool runs_user_code) {
  const std::unique_ptr<ActorSystem, decltype([](ActorSystem* used) { used->release_thread(); })>
      even_if_it_throws(&system);
  turn_ = std::make_unique<Turn>(*system.parts_, actor, runs_user_code);
}

Mailbox::~Mailbox() = default;

bool Mailbox::is_busy() const noexcept {
  return turn_->actor().state.load(std::memory_order_relaxed) != 0;
}
bool Mailbox::is_running_here() const noexcept { return turn_->actor().is_running_here(); }

bool Mailbox::try_enter() noexcept { return turn_->try_enter(); }
void Mailbox::leave() noexcept { turn_->leave(); }

void Mailbox::discard_from_now_on() noexcept { turn_->actor().discards = true; }

void Mailbox::post(ActionPtr action, Owner& owner) { turn_->post(std::move(action), owner); }

}  // namespace troupe::detail
