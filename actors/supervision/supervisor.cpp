#include <troupe/supervisor.hpp>

#include <deque>
#include <map>
#include <set>

#include "actors/runtime/parts.hpp"
#include "actors/supervision/worker.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe {
namespace {

using namespace detail;
using ChildId = std::uint64_t;  // In order of starting.

struct Child {
  std::string name;
  WorkerBody body;
  Restart restart;
  int restarts = 0;
  std::shared_ptr<WorkerActor> life;  // Null while it waits to start again.
};

struct Start {
  Child child;
};
struct Exited {
  ChildId id;
  std::exception_ptr error;
};
struct BackoffOver {};
struct Join {  // Answered when no child is left and the sinks have drained.
  Reply<void> reply;
};

class SupervisorActor final : public Service {
 public:
  SupervisorActor(std::shared_ptr<Host> host, const RuntimeParts& runtime,
                  SupervisorOptions options)
      : Service(std::move(host), Role::supervisor),
        root_(runtime.root),
        alarms_(runtime.alarms),
        options_(std::move(options)) {
    if (options_.max_restarts < 0 ||
        std::min({options_.period, options_.backoff, options_.max_backoff}).count() < 0) {
      fail(Errc::invalid_argument, "a supervisor's limits cannot be negative");
    }
  }

  // From any thread.

  void start(Child child) {
    if (child.name.empty() || !child.body)
      fail(Errc::invalid_argument, "a worker needs a name and a body");
    {
      const std::lock_guard lock(names_mutex_);
      if (refusing_)
        fail(Errc::closed, "\"{}\" cannot start: its supervisor has stopped", path(child));
      if (!names_.insert(child.name).second)
        fail(Errc::already_exists, "\"{}\" is already running", path(child));
    }
    send(*this, Start{std::move(child)});
  }

  void stop(Reply<void> reply) override {
    refusing_ = true;
    send(*this, Stop{std::move(reply)});
  }

  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  std::int64_t restarts() const { return restarts_; }

  /// Bodies often refer to their caller's variables, which are about to go.
  void on_last_handle() {
    if (!scheduler().owns_current_thread())
      block<void>(*this, [&](auto& reply) { stop(std::move(reply)); });
  }

  // Messages.

  void on(Start& message) {
    const ChildId id = ++last_id_;
    children_.emplace(id, std::move(message.child));
    if (stopping_) {
      remove(id);
    } else {
      begin_life(id);
    }
  }

  void on(Exited& message) {
    Child& child = children_.at(message.id);
    child.life = nullptr;
    const bool failed = message.error && !((stopping_ || to_stop_.contains(message.id)) &&
                                           is_cancellation(message.error));
    if (to_stop_.erase(message.id) > 0) {
      const bool comes_back = !stopping_ && child.restart != Restart::temporary;
      if (failed && !comes_back) record_failure(child, message.error);
      if (!comes_back) remove(message.id);
    } else if (child.restart == Restart::permanent ||
               (failed && child.restart == Restart::transient)) {
      plan_restart(message.id, message.error);
    } else {
      if (failed) record_failure(child, message.error);
      remove(message.id);
    }
    advance();
  }

  void on(BackoffOver& /*message*/) { advance(); }

  void on(Join& message) {
    joins_.push_back(std::move(message));
    advance();
  }

  void on(Withdraw& message) { withdraw_from(joins_, message.id); }

  void on(Stop& message) {
    stops_.push_back(std::move(message.reply));
    begin_stopping();
    advance();
  }

 private:
  std::string path(const Child& child) const {
    return fmt::format("{}/{}", options_.name, child.name);
  }

  void begin_life(ChildId id) {
    Child& child = children_.at(id);
    child.life = std::make_shared<WorkerActor>(host(), alarms_, child.name, child.restarts);
    auto ended = [self = shared(*this), id](std::exception_ptr error, auto) {
      send(*self, Exited{id, std::move(error)});
    };
    send(*child.life, WorkerActor::Begin{&child.body, make_reply<void>(std::move(ended))});
  }

  void remove(ChildId id) {
    const auto removed = children_.extract(id);  // Its captures go outside the lock.
    to_start_.erase(id);
    const std::lock_guard lock(names_mutex_);
    names_.erase(removed.mapped().name);
  }

  void record_failure(const Child& child, const std::exception_ptr& error) {
    if (!failure_)
      failure_ =
          std::make_exception_ptr(Error::blame(fmt::format("worker \"{}\"", path(child)), error));
  }

  void plan_restart(ChildId id, const std::exception_ptr& error) {
    const Clock::Time now = clock().now();
    while (!recent_.empty() && now - recent_.front() > options_.period) recent_.pop_front();
    if (std::ssize(recent_) >= options_.max_restarts) {
      record_failure(children_.at(id),
                     error ? error
                           : std::make_exception_ptr(
                                 Error(Errc::failed, "it is permanent, but keeps ending")));
      begin_stopping();
      return;
    }
    std::chrono::nanoseconds backoff = std::min(options_.backoff, options_.max_backoff);
    for (std::size_t i = 0; i < std::min<std::size_t>(recent_.size(), 64); ++i) {
      backoff += std::min(backoff, options_.max_backoff - backoff);
    }
    recent_.push_back(now);
    ++restarts_;

    const auto first =
        options_.strategy == Strategy::one_for_all ? children_.begin() : children_.find(id);
    const auto last =
        options_.strategy == Strategy::one_for_one ? std::next(first) : children_.end();
    const Clock::Time due = clock().after(backoff);
    for (auto child = first; child != last; ++child) {
      if (child->second.life) to_stop_.insert(child->first);
      to_start_[child->first] = due;
    }
  }

  void begin_stopping() {
    refusing_ = true;
    if (std::exchange(stopping_, true)) return;
    for (auto next = children_.begin(); next != children_.end();) {
      const auto& [id, child] = *next++;
      if (child.life) {
        to_stop_.insert(id);
      } else {
        remove(id);
      }
    }
  }

  /// Does whatever the state now calls for: stop one child, start those that are due, or answer.
  void advance() {
    if (timer_) clock().cancel_timer(*std::exchange(timer_, std::nullopt));
    if (!to_stop_.empty()) {
      children_.at(*to_stop_.rbegin()).life->request_stop();
      return;
    }
    Clock::Time earliest = Clock::Time::max();
    const Clock::Time now = clock().now();
    std::erase_if(to_start_, [&](const auto& entry) {
      const auto [id, due] = entry;
      if (due > now) {
        earliest = std::min(earliest, due);
        return false;
      }
      ++children_.at(id).restarts;
      begin_life(id);
      return true;
    });
    if (!to_start_.empty()) timer_ = send_at(*this, earliest, BackoffOver{});
    if (children_.empty() && !(joins_.empty() && stops_.empty())) answer_after_draining();
  }

  void answer_after_draining() {
    auto answer = [joins = std::exchange(joins_, {}), stops = std::exchange(stops_, {}),
                   failure = failure_](auto&&...) mutable {
      for (Join& join : joins) join.reply.answer(failure, {});
      for (Reply<void>& reply : stops) reply.succeed();
    };
    send(*root_, Root::DrainSinks{make_reply<void>(std::move(answer))});
  }

  std::shared_ptr<Root> root_;
  std::shared_ptr<Endpoint> alarms_;
  SupervisorOptions options_;

  // For any thread, so that `start` can refuse at the call.
  std::mutex names_mutex_;
  std::set<std::string> names_;
  std::atomic<bool> refusing_ = false;
  std::atomic<std::int64_t> restarts_ = 0;

  std::map<ChildId, Child> children_;
  ChildId last_id_ = 0;
  std::set<ChildId> to_stop_;                // Stopped one at a time, the last first.
  std::map<ChildId, Clock::Time> to_start_;  // Started when due, once none is left to stop.
  std::optional<Clock::Timer> timer_;
  std::deque<Clock::Time> recent_;  // Restarts within the period.
  std::exception_ptr failure_;
  bool stopping_ = false;
  std::vector<Join> joins_;
  std::vector<Reply<void>> stops_;
};

SupervisorActor& supervisor(const std::shared_ptr<Endpoint>& actor) {
  return static_cast<SupervisorActor&>(*actor);
}

}  // namespace

Supervisor::Supervisor(Runtime& runtime, SupervisorOptions options)
    : actor_(launch<SupervisorActor>(runtime, RuntimeAccess::parts(runtime), std::move(options))) {}

void Supervisor::start(std::string name, WorkerBody body, WorkerOptions options) const {
  supervisor(actor_).start({std::move(name), std::move(body), options.restart});
}

void Supervisor::start_join(Reply<void>& reply) const {
  send(supervisor(actor_), Join{std::move(reply)});
}

void Supervisor::join() const {
  block<void>(*actor_, [&](auto& reply) { start_join(reply); });
}

void Supervisor::request_stop() const { supervisor(actor_).stop({}); }
std::int64_t Supervisor::restarts() const noexcept { return supervisor(actor_).restarts(); }

}  // namespace troupe
