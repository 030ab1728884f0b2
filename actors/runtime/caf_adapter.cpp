#include "actors/runtime/caf_adapter.hpp"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/detail/simple_actor_clock.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>
#include <deque>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace troupe::detail {
/// The one type of message.
struct Envelope {
  ActionPtr action;
};
}  // namespace troupe::detail

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::detail::Envelope)

namespace troupe::detail {
namespace {

// A mailbox's atomics are in the CAF library, where ThreadSanitizer cannot see them.
#ifdef __SANITIZE_THREAD__
void announce_release(void* address) { __tsan_release(address); }
void announce_acquire(void* address) { __tsan_acquire(address); }
#else
void announce_release(void* /*address*/) {}
void announce_acquire(void* /*address*/) {}
#endif

// Messages in a turn. A user's code gets one, so that the request it has just sent is served next.
constexpr std::size_t library_turn = 32;
constexpr std::size_t user_turn = 1;

/// Making a system or an actor leaves the system's logger in a thread-local variable of CAF's, and
/// a system's destructor waits until no thread has it. A system here can end on any thread.
void release_logger() { caf::logger::set_current_actor_system(nullptr); }

/// Actors set their timers on troupe's `Clock`, so CAF's stays empty. The base is not thread-safe,
/// and CAF calls this one function of it whenever an actor ends.
struct UnusedClock final : caf::detail::simple_actor_clock {
  void cancel_timeouts(caf::abstract_actor* /*actor*/) override {}
};

/// Takes the place of CAF's scheduler, whose workers poll. A `Mailbox` schedules itself, so only
/// CAF's own hidden servers come through here, and only to exit when the system ends.
class Coordinator final : public caf::scheduler::abstract_coordinator, private caf::execution_unit {
 public:
  explicit Coordinator(caf::actor_system& system)
      : abstract_coordinator(system), execution_unit(&system) {}

  void enqueue(caf::resumable* job) override { exiting_.push_back(job); }
  caf::actor_clock& clock() noexcept override { return clock_; }
  bool detaches_utility_actors() const override { return false; }
  // The base would start a thread for its printer, which only uncaught exceptions use.
  void start() override {}

  void stop() override {
    while (!exiting_.empty()) {
      caf::resumable* job = exiting_.front();
      exiting_.pop_front();
      while (job->resume(this, library_turn) == caf::resumable::resume_later) {
      }
      intrusive_ptr_release(job);
    }
  }

 private:
  void exec_later(caf::resumable* job) override { enqueue(job); }

  UnusedClock clock_;
  std::deque<caf::resumable*> exiting_;
};

struct Config final : caf::actor_system_config {
  Config() {
    module_factories.emplace_back([](caf::actor_system& system) -> caf::actor_system::module* {
      return new Coordinator(system);
    });
  }
};

class CafActor final : public caf::event_based_actor {
 public:
  explicit CafActor(caf::actor_config& config) : event_based_actor(config) {}

  caf::behavior make_behavior() override {
    return {[this](Envelope& envelope) {
      announce_acquire(this);
      try {
        std::exchange(envelope.action, nullptr)->run();
      } catch (...) {  // CAF would end the actor, and strand the rest of its mail.
      }
      announce_release(this);
    }};
  }
};

}  // namespace

struct ActorSystem::Parts {
  explicit Parts(Scheduler& host) : scheduler(host), system(config) {
    system.await_actors_before_shutdown(false);
    release_logger();
  }

  Scheduler& scheduler;
  Config config;
  caf::actor_system system;
};

ActorSystem::ActorSystem(Scheduler& scheduler) : parts_(std::make_unique<Parts>(scheduler)) {}

ActorSystem::~ActorSystem() = default;

/// CAF tells a sender's execution unit when it has made an actor ready. This one submits the actor
/// to the actor's own scheduler, whichever runtime the sender is of.
class Mailbox::Turn final : public Job {
 public:
  explicit Turn(ActorSystem::Parts& parts)
      : scheduler_(parts.scheduler),
        handle_(parts.system.spawn<CafActor, caf::hidden + caf::lazy_init>()),
        actor_(static_cast<CafActor&>(*caf::actor_cast<caf::abstract_actor*>(handle_))),
        unit_(parts.system) {
    release_logger();
  }

  void post(ActionPtr action, Owner& owner) {
    auto element =
        caf::make_mailbox_element(nullptr, caf::make_message_id(), {}, Envelope{std::move(action)});
    Unit sender(unit_.system());
    announce_release(&actor_);
    actor_.enqueue(std::move(element), &sender);
    if (!sender.made_ready) return;
    announce_acquire(&actor_);
    owner_ = owner.shared_from_this();
    scheduler_.submit(*this, Scheduler::Priority::next);
  }

  void run() noexcept override {
    // Once the actor has gone idle, a sender may set `owner_` again.
    std::shared_ptr<void> owner = std::move(owner_);
    announce_release(&actor_);
    if (actor_.resume(&unit_, runs_user_code ? user_turn : library_turn) ==
        caf::resumable::resume_later) {
      owner_ = std::move(owner);
      scheduler_.submit(*this, Scheduler::Priority::last);
    } else {
      actor_.intrusive_ptr_release_impl();  // The reference that CAF took for its scheduler.
    }
  }

 private:
  struct Unit final : caf::execution_unit {
    explicit Unit(caf::actor_system& system) : execution_unit(&system) {}
    void exec_later(caf::resumable* /*actor*/) override { made_ready = true; }
    bool made_ready = false;
  };

  Scheduler& scheduler_;
  caf::actor handle_;
  CafActor& actor_;
  Unit unit_;
  std::shared_ptr<void> owner_;
};

Mailbox::Mailbox(ActorSystem& system, bool runs_user_code)
    : turn_(std::make_unique<Turn>(*system.parts_)) {
  turn_->runs_user_code = runs_user_code;
}

Mailbox::~Mailbox() = default;

void Mailbox::post(ActionPtr action, Owner& owner) { turn_->post(std::move(action), owner); }

}  // namespace troupe::detail
