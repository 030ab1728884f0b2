#pragma once

#include <string>
#include <vector>

#include <troupe/device.hpp>
#include <troupe/snapshot.hpp>

#include "actors/testkit/stage_state.hpp"

// The texts of a stage's failures. Call these functions with the `StageState` locked.
namespace troupe::detail {

/// Says why a stage is stuck, when nothing can run and no timer is set.
std::string why_stuck(const StageState& state, const ActorSnapshot& tree, bool has_stalls,
                      bool has_socket_work);
/// Lists which actors wait for which, with one line for each wait.
std::string describe_waits(const StageState& state, const ActorSnapshot& tree,
                           const std::vector<const ActorName*>& stalled);

/// Collects the actors, requests and tensors that a test has left behind.
class Leaks {
 public:
  /// Adds the actors that have not been stopped, and the unanswered requests. Call it while the
  /// runtime is still running.
  void add_running(const StageState& state, const ActorSnapshot& tree);
  /// Adds the actors that something still refers to, and `tensors`. Call it after the runtime has
  /// been destroyed.
  void add_after_shutdown(const StageState& state, const std::vector<LiveTensor>& tensors);
  /// The report, which is empty if nothing has leaked.
  std::string text() const;

 private:
  void add_actor(std::string_view kind, const std::string& path);

  std::set<std::string> actors_;
  std::vector<std::string> lines_;
};

}  // namespace troupe::detail
