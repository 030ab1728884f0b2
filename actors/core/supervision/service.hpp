#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include <troupe/parent.hpp>
#include <troupe/snapshot.hpp>

#include "actors/core/actor/actor.hpp"

namespace troupe::detail {

/// What the actors under `parent` run on.
std::shared_ptr<Host> host_of(const Parent& parent);

using ChildId = std::uint64_t;  ///< In order of starting.

/// A child's name under its supervisor, held until it is vacated or destroyed.
class Place {
 public:
  enum class IfTaken : std::uint8_t { add_number, refuse };

  /// The root's.
  explicit Place(std::shared_ptr<Host> host) : host_(std::move(host)) {}
  Place(std::shared_ptr<SupervisorActor> parent, std::string name,
        IfTaken if_taken = IfTaken::add_number);
  Place(const Parent& parent, std::string name);
  Place(Place&&) noexcept = default;
  Place& operator=(Place&&) = delete;
  ~Place() { vacate(); }

  /// Frees the name. Safe to repeat, from any thread.
  void vacate() const noexcept;

  const std::shared_ptr<Host>& host() const { return host_; }
  /// Null for the root.
  SupervisorActor* parent() const { return parent_.get(); }
  ChildId id() const { return id_; }
  const std::string& name() const { return name_; }
  const std::string& path() const { return path_; }

 private:
  static constexpr int max_depth = 256;  // Walks of the tree recurse.

  std::shared_ptr<Host> host_;
  std::shared_ptr<SupervisorActor> parent_;
  int depth_ = 0;
  ChildId id_ = 0;
  std::string name_;
  std::string path_;
};

/// Stopping goes in this order.
enum class Role : std::uint8_t { runner, server, sink, link };

/// A child of a supervisor. Its functions may be called from any thread.
class Member {
 public:
  Member(Place place, Role role) : place_(std::move(place)), role_(role) {}
  virtual ~Member() = default;

  const Place& place() const { return place_; }
  Role role() const { return role_; }
  virtual ActorSnapshot describe() const = 0;
  /// Whether it limits its own stop, and so is never reported as overdue.
  virtual bool has_own_deadline() const { return false; }

 private:
  Place place_;
  Role role_;
};

/// A member that is an actor, and that users hold handles to.
class Service : public Actor, public Member {
 public:
  Service(Place place, const char* kind, Role role)
      : Actor(place.host(), kind, role == Role::runner),
        Member(std::move(place), role),
        kind_(kind) {}

  const std::string& path() const final { return place().path(); }
  ActorSnapshot describe() const final;

  // From any thread, any number of times.

  /// Refuses new work, ends what is pending, and then answers.
  virtual void stop(Reply<void> reply) = 0;
  /// Answers once a writer's events are written or lost. Other services answer at once.
  virtual void drain(Reply<void> reply) { reply.succeed(); }
  /// Stops a server or a sink, and then has its supervisor forget it.
  void dismiss(Reply<void> reply = {});

 protected:
  /// Adds to a snapshot, from any thread. Something in `waiting_for` makes an idle actor waiting.
  virtual void add_details(ActorSnapshot& /*snapshot*/) const {}
  /// Tells the supervisors above of a sink's failure, an `Error`. If it `is_new` and they have no
  /// event handler, it is written to standard error, unless a caller is given its cause.
  void report_loss(const std::exception_ptr& error, bool is_new = true) const noexcept;
  /// A ledger of this actor's own, below `above` or else the device's.
  std::shared_ptr<Ledger> make_ledger(std::shared_ptr<Ledger> above = nullptr) const;

 private:
  const char* kind_;
};

/// Puts a server or a sink among its supervisor's children.
void enrol(const std::shared_ptr<Service>& service);

/// Makes one that lasts until its supervisor stops.
template <class S, class... Arguments>
std::shared_ptr<S> adopt(Place place, Arguments&&... arguments) {
  auto service = std::make_shared<S>(std::move(place), std::forward<Arguments>(arguments)...);
  enrol(service);
  return service;
}

/// The pointer that handles to `object` share. When the last goes, `end(*object)` is called,
/// but never in a forked child.
template <class T, class End>
std::shared_ptr<T> lease(std::shared_ptr<T> object, End end) {
  T* const pointer = object.get();
  // Weak pointers keep the deleter, so it lets go of what it holds itself.
  auto deleter = [object = std::move(object), end = std::move(end),
                  process = Process()](void*) mutable {
    if (process.is_inherited()) return abandon(std::move(object));
    End(std::move(end))(*std::exchange(object, nullptr));
  };
  return {std::shared_ptr<void>(nullptr, std::move(deleter)), pointer};
}

/// Makes a server or a sink that also stops when its last handle goes.
template <class S, class... Arguments>
std::shared_ptr<S> launch(const Parent& parent, std::string name, Arguments&&... arguments) {
  return lease(adopt<S>(Place(parent, std::move(name)), std::forward<Arguments>(arguments)...),
               [](Service& service) { service.dismiss(); });
}

}  // namespace troupe::detail
