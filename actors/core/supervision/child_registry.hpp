#pragma once

#include <array>
#include <map>
#include <mutex>

#include "actors/core/supervision/service.hpp"

namespace troupe::detail {

/// Who a supervisor's children are. It is for any thread, so that a name is refused at the call,
/// and a snapshot needs no answer from a busy actor.
class ChildRegistry {
 public:
  using Members = emergency::Vector<std::shared_ptr<Member>>;

  /// Takes `name`, which it may change, for a new child. Returns 0 if it is refused.
  ChildId reserve(std::string& name, Place::IfTaken if_taken);
  void vacate(const std::string& name, ChildId id);

  /// Returns false if the member's role is closed, and so the caller must stop it.
  bool add(std::shared_ptr<Member> member);
  /// Returns whether it was the last of a closed role.
  bool erase(const Member& member);
  /// The members of `role`, the first time that it is called.
  Members close(Role role);

  bool has(Role role) const;
  /// In order of starting.
  Members members(Role role) const;
  /// Or null.
  std::shared_ptr<Member> find(const std::string& name) const;

  /// Remembers a worker below that may still be running, though it has been given up.
  void note_abandoned(const std::shared_ptr<Actor>& worker);
  emergency::Vector<std::weak_ptr<Actor>> abandoned() const;

 private:
  struct Group {
    std::map<ChildId, std::shared_ptr<Member>> members;
    bool closed = false;
  };

  Group& group(Role role) { return groups_.at(static_cast<std::size_t>(role)); }
  const Group& group(Role role) const { return groups_.at(static_cast<std::size_t>(role)); }
  static Members listed(const Group& group);

  mutable std::mutex mutex_;
  ChildId last_id_ = 0;
  std::map<std::string, ChildId> names_;
  std::array<Group, 4> groups_;
  emergency::Vector<std::weak_ptr<Actor>> abandoned_;
};

}  // namespace troupe::detail
