#pragma once

#include <memory>

#include <troupe/async.hpp>

namespace troupe {

class Runtime;
class Supervisor;

namespace detail {
class SupervisorActor;
}

/// Where a new actor joins the supervision tree: under a runtime or a supervisor. The actor stops
/// when its parent does, or when its own last handle goes. If a sibling has the actor's name, a
/// number is added to the name.
class Parent {
 public:
  Parent(const Runtime& runtime);
  Parent(const Supervisor& supervisor);

 private:
  friend detail::SupervisorActor;
  std::shared_ptr<detail::SupervisorActor> actor_;
};

}  // namespace troupe
