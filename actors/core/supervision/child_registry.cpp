#include "actors/core/supervision/child_registry.hpp"

namespace troupe::detail {

ChildId ChildRegistry::reserve(std::string& name, Place::IfTaken if_taken) {
  const std::lock_guard lock(mutex_);
  const ChildId id = ++last_id_;
  while (!names_.emplace(name, id).second) {
    if (if_taken == Place::IfTaken::refuse) return 0;
    name += '-' + std::to_string(id);
  }
  return id;
}

void ChildRegistry::release_name(const std::string& name, ChildId id) {
  const std::lock_guard lock(mutex_);
  if (const auto held = names_.find(name); held != names_.end() && held->second == id)
    names_.erase(held);
}

bool ChildRegistry::add(std::shared_ptr<Member> member) {
  const std::lock_guard lock(mutex_);
  Group& joined = group(member->role());
  const ChildId id = member->place().id();
  joined.members.emplace(id, std::move(member));
  return !joined.closed;
}

bool ChildRegistry::erase(const Member& member) {
  const std::lock_guard lock(mutex_);  // The caller holds the member, so it is not destroyed here.
  Group& left = group(member.role());
  return left.members.erase(member.place().id()) > 0 && left.closed && left.members.empty();
}

ChildRegistry::Members ChildRegistry::listed(const Group& group) {
  Members all;
  all.reserve(group.members.size());
  for (const auto& [id, member] : group.members) all.push_back(member);
  return all;
}

ChildRegistry::Members ChildRegistry::close(Role role) {
  const std::lock_guard lock(mutex_);
  return std::exchange(group(role).closed, true) ? Members() : listed(group(role));
}

bool ChildRegistry::has(Role role) const {
  const std::lock_guard lock(mutex_);
  return !group(role).members.empty();
}

ChildRegistry::Members ChildRegistry::members(Role role) const {
  const std::lock_guard lock(mutex_);
  return listed(group(role));
}

std::shared_ptr<Member> ChildRegistry::find(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto id = names_.find(name);
  if (id == names_.end()) return nullptr;
  for (const Group& some : groups_) {
    if (const auto found = some.members.find(id->second); found != some.members.end())
      return found->second;
  }
  return nullptr;
}

void ChildRegistry::note_abandoned(const std::shared_ptr<Actor>& worker) {
  const std::lock_guard lock(mutex_);
  std::erase_if(abandoned_, [](const auto& earlier) { return earlier.expired(); });
  abandoned_.push_back(worker);
}

emergency::Vector<std::weak_ptr<Actor>> ChildRegistry::abandoned() const {
  const std::lock_guard lock(mutex_);
  return abandoned_;
}

}  // namespace troupe::detail
