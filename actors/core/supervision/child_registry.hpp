#pragma once

#include <array>
#include <map>
#include <mutex>

#include "actors/core/supervision/service.hpp"

namespace troupe::detail {

/// The names and the members of one supervisor's children. Any thread may use the registry
/// directly, without a message to the supervisor. So a duplicate name is refused by the call that
/// gives it, and a snapshot does not wait for a busy actor.
class ChildRegistry {
 public:
  using Members = emergency::Vector<std::shared_ptr<Member>>;

  /// Reserves `name` for a new child, and returns the child's id. If the name is taken, `if_taken`
  /// says whether to append a number to `name` or to return 0.
  ChildId reserve(std::string& name, Place::IfTaken if_taken);
  void release_name(const std::string& name, ChildId id);

  /// Returns false if the member's role is already closed. The caller must then stop the member.
  bool add(std::shared_ptr<Member> member);
  /// Returns whether `member` was the last one of a closed role.
  bool erase(const Member& member);
  /// Marks `role` as stopping, and returns its members. Later calls for that role return none.
  Members close(Role role);

  bool has(Role role) const;
  /// In order of starting.
  Members members(Role role) const;
  /// Returns null if no child has that name.
  std::shared_ptr<Member> find(const std::string& name) const;

  /// Remembers a worker below this supervisor that missed its stop deadline, and may still be
  /// running.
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
