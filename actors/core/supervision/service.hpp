#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include <troupe/parent.hpp>
#include <troupe/snapshot.hpp>

#include "actors/core/actor/actor.hpp"

namespace troupe::detail {

/// The host of the runtime that `parent` belongs to.
std::shared_ptr<Host> host_of(const Parent& parent);

using ChildId = std::uint64_t;  ///< Increases in order of starting. It is never 0.

/// A child's position in the supervision tree: its parent, its name and its path. Making a place
/// reserves the name among its siblings, until `release_name` or the destructor frees it.
class Place {
 public:
  enum class IfTaken : std::uint8_t { add_number, refuse };

  /// The place of the root supervisor, which has no parent and an empty path.
  explicit Place(std::shared_ptr<Host> host) : host_(std::move(host)) {}
  Place(std::shared_ptr<SupervisorActor> parent, std::string name,
        IfTaken if_taken = IfTaken::add_number);
  Place(const Parent& parent, std::string name);
  Place(Place&&) noexcept = default;
  Place& operator=(Place&&) = delete;
  ~Place() { release_name(); }

  /// Frees the name. Safe to repeat, from any thread.
  void release_name() const noexcept;

  const std::shared_ptr<Host>& host() const { return host_; }
  /// Null for the root.
  SupervisorActor* parent() const { return parent_.get(); }
  ChildId id() const { return id_; }
  const std::string& name() const { return name_; }
  const std::string& path() const { return path_; }

 private:
  static constexpr int max_depth = 256;  // Bounds the recursion of walks over the tree.

  std::shared_ptr<Host> host_;
  std::shared_ptr<SupervisorActor> parent_;
  int depth_ = 0;
  ChildId id_ = 0;
  std::string name_;
  std::string path_;
};

/// When a child stops. A supervisor stops all the children of one role before it goes on to the
/// next, so a child can use those of later roles until it has stopped.
enum class Role : std::uint8_t {
  runner,  ///< A worker or a supervisor. Only runners are restarted.
  server,  ///< It serves requests, as a queue or a session does. Stopping cancels those that wait.
  sink,    ///< It writes logs or checkpoints. Stopping finishes what it has been given.
  link,    ///< It connects to other ranks or to a GPU, which the others need until they stop.
};

/// Anything that a supervisor lists as its child: a `Service`, or a `WorkerSlot`. Its functions may
/// be called from any thread.
class Member {
 public:
  Member(Place place, Role role) : place_(std::move(place)), role_(role) {}
  virtual ~Member() = default;

  const Place& place() const { return place_; }
  Role role() const { return role_; }
  virtual ActorSnapshot describe() const = 0;
  /// Whether the member limits the duration of its own stop. If so, it is never reported as
  /// overdue.
  virtual bool has_own_deadline() const { return false; }

 private:
  Place place_;
  Role role_;
};

/// An actor in the supervision tree, such as a queue or a session. The class is wider than the
/// "service" of the manual, because a supervisor is one too. To add one, derive from this class,
/// implement `stop`, and create it with `launch` or `make_service`.
class Service : public Actor, public Member {
 public:
  Service(Place place, const char* kind, Role role)
      : Actor(place.host(), kind, role == Role::runner),
        Member(std::move(place), role),
        kind_(kind) {}

  const std::string& path() const final { return place().path(); }
  ActorSnapshot describe() const final;

  // The next three may be called from any thread, any number of times.

  /// Refuses new work, ends what is pending, and then answers.
  virtual void stop(Reply<void> reply) = 0;
  /// Answers once a writer's events are written or lost. Other services answer at once.
  virtual void drain(Reply<void> reply) { reply.succeed(); }
  /// Stops this service, which must not be a runner, and then removes it from its supervisor.
  void dismiss(Reply<void> reply = {});

 protected:
  /// Adds this service's details to a snapshot, from any thread. An idle actor is shown as waiting
  /// if this adds anything to `waiting_for`.
  virtual void add_details(ActorSnapshot& /*snapshot*/) const {}
  /// Reports a `sink_failed` event with `error`, which must be an `Error`. If the failure `is_new`
  /// and no supervisor above has an event handler, it is written to standard error, unless some
  /// call returns its cause first.
  void report_failed_write(const std::exception_ptr& error, bool is_new = true) const noexcept;
  /// Makes a ledger that counts this actor's memory. Its parent is `above` or, by default, the
  /// ledger of the runtime's CPU memory.
  std::shared_ptr<Ledger> make_ledger(std::shared_ptr<Ledger> above = nullptr) const;

 private:
  const char* kind_;
};

/// Adds a service that is not a runner to its supervisor's children. If the supervisor has already
/// stopped that role, the service is stopped at once.
void register_service(const std::shared_ptr<Service>& service);

/// Makes a service that lasts until its supervisor stops.
template <class S, class... Arguments>
std::shared_ptr<S> make_service(Place place, Arguments&&... arguments) {
  auto service = std::make_shared<S>(std::move(place), std::forward<Arguments>(arguments)...);
  register_service(service);
  return service;
}

/// Returns a pointer to `object` with a separate reference count, for public handles to share. When
/// the last copy goes, `end(*object)` is called, except in a forked child.
///
/// The actor's own count cannot serve for this, because its supervisor and its messages also hold
/// the actor.
template <class T, class End>
std::shared_ptr<T> lease(std::shared_ptr<T> object, End end) {
  T* const pointer = object.get();
  // A deleter lives until the last weak pointer goes, so it releases its captures explicitly.
  auto deleter = [object = std::move(object), end = std::move(end),
                  process = Process()](void*) mutable {
    if (process.is_inherited()) return abandon(std::move(object));
    End(std::move(end))(*std::exchange(object, nullptr));
  };
  return {std::shared_ptr<void>(nullptr, std::move(deleter)), pointer};
}

/// Makes a service that stops when its supervisor does, or when its last handle goes.
template <class S, class... Arguments>
std::shared_ptr<S> launch(const Parent& parent, std::string name, Arguments&&... arguments) {
  return lease(
      make_service<S>(Place(parent, std::move(name)), std::forward<Arguments>(arguments)...),
      [](Service& service) { service.dismiss(); });
}

}  // namespace troupe::detail
