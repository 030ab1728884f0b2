#include "actors/core/actor/caf_adapter.hpp"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <thread>

#include "actors/core/actor/caf_coordinator.hpp"
#include "actors/core/scheduler/brief_mutex.hpp"
#include "actors/core/scheduler/unheard.hpp"

// g++ and clang each have their own way to say so.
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

// A mailbox's atomics are in the CAF library, where ThreadSanitizer cannot see them.
#ifdef TROUPE_THREAD_SANITIZER
void announce_release(void* address) { __tsan_release(address); }
void announce_acquire(void* address) { __tsan_acquire(address); }
#else
void announce_release(void* /*address*/) {}
void announce_acquire(void* /*address*/) {}
#endif

// Messages in a turn. A user's code gets one, so that the request it has just sent is served next.
constexpr std::size_t library_turn = 32;
constexpr std::size_t user_turn = 1;
// For this long, a user's code that is answered at once goes on without leaving its turn.
constexpr std::chrono::microseconds longest_stretch{50};

// A mailbox's state: two flags, and above them a count of its messages and of turns not yet ended.
constexpr int entered = 1;        // A sender is running the actor's code itself.
constexpr int turn_deferred = 2;  // That sender submits the turn as it leaves.
constexpr int one_pending = 4;

/// CAF cannot survive a failed allocation as it makes or ends a system, which takes far less.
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

/// The one type of message. CAF sees no content in it.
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

  /// An actor without a behavior would end.
  caf::behavior make_behavior() override {
    return {[](int /*never_sent*/) {}};
  }

  /// CAF's own would allocate a reason for the exit, in a destructor.
  void on_destroy() override { cleanup(caf::error(), nullptr); }

  /// Nobody else has the actor's address, so every message is an envelope, and needs no matching.
  caf::invoke_message_result consume(caf::mailbox_element& element) override {
    announce_acquire(this);
    runner.store(std::this_thread::get_id(), std::memory_order_relaxed);
    sequels = 0;
    sequel = std::move(static_cast<Envelope&>(element).action);
    while (const ActionPtr action = std::move(sequel)) {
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
  ActionPtr sequel;  // Runs right after the current action.
  int sequels = 0;
  Clock::Time stretch_end;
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
  Parts* next_left = nullptr;
};

ActorSystem::ActorSystem(Scheduler& scheduler, Clock& clock) {
  if (!has_room_for_a_system()) throw std::bad_alloc();
  parts_ = std::make_unique<Parts>(scheduler, clock);
  release_thread();
}

ActorSystem::~ActorSystem() {
  release_thread();
  // A user's thread that has spawned a CAF actor has the logger until it exits or uses another
  // system, and this one's destructor would wait for that. So it is left for a later call to end,
  // as it is when the heap is full. By then its scheduler and clock are gone, but with no actor
  // left it touches neither.
  static std::atomic<Parts*> left = nullptr;
  parts_->next_left = left.exchange(nullptr);
  for (Parts* next = parts_.release(); next != nullptr;) {
    Parts* const ended = std::exchange(next, next->next_left);
    if (ended->system.logger().unique() && has_room_for_a_system()) {
      delete ended;
      continue;
    }
    ended->next_left = left.load();
    while (!left.compare_exchange_weak(ended->next_left, ended)) {
    }
  }
}

void ActorSystem::admit_guests(std::weak_ptr<void> owner) {
  parts_->coordinator().admit_guests(std::move(owner));
  release_thread();
}

void ActorSystem::stop_guests(Reply<void> reply) {
  parts_->coordinator().stop_guests(std::move(reply));
}
caf::actor_system& ActorSystem::native() { return parts_->system; }

void ActorSystem::release_thread() {
  if (caf::logger::current_logger() == &native().logger())
    caf::logger::set_current_actor_system(nullptr);
}

/// CAF tells a sender's execution unit when it has made an actor ready. This one submits the actor
/// to the actor's own scheduler, whichever runtime the sender is of.
class Mailbox::Turn final : public Job {
 public:
  Turn(ActorSystem::Parts& parts, const Endpoint& endpoint, bool is_users)
      : scheduler_(parts.scheduler),
        clock_(parts.clock),
        endpoint_(endpoint),
        is_stepped_(scheduler_.is_stepped()),
        messages_(is_users || is_stepped_ ? user_turn : library_turn),
        handle_(parts.system.spawn<CafActor, caf::hidden + caf::lazy_init>()),
        actor_(static_cast<CafActor&>(*caf::actor_cast<caf::abstract_actor*>(handle_))),
        unit_(parts.system) {
    runs_user_code = is_users;
    actor_.initialize();  // It allocates, and in the first turn a failure would strand the mail.
  }

  CafActor& actor() const { return actor_; }

  void post(ActionPtr action, Owner& owner) {
    if (takes_sequel()) {
      actor_.sequel = std::move(action);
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
    constexpr int patience = 32;  // Another sender is soon done.
    int state = 0;
    for (int tries = 0; !is_stepped_ && tries < patience; ++tries) {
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

  /// Whether an action that the actor's own code posts may skip the mailbox and the scheduler.
  bool takes_sequel() {
    if (!runs_user_code || is_stepped_ || !actor_.is_running_here() || actor_.sequel ||
        actor_.state.load(std::memory_order_relaxed) != 2 * one_pending) {
      return false;
    }
    const int number = actor_.sequels++;
    if (number == 0) actor_.stretch_end = clock_.now() + longest_stretch;
    // Reading the clock each time would add a tenth to a quick call.
    return number % 4 != 1 || clock_.now() < actor_.stretch_end;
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
