#pragma once

#include <string>
#include <vector>

#include <troupe/device.hpp>
#include <troupe/snapshot.hpp>

#include "actors/testkit/stage_state.hpp"

// The words of a stage's failures. Call them with the cast locked.
namespace troupe::detail {

/// One sentence, for a stage where nothing can run and no timer is set.
std::string why_stuck(const StageState& state, const ActorSnapshot& tree, bool has_stalls,
                      bool has_socket_work);
/// A line for each wait.
std::string describe_waits(const StageState& state, const ActorSnapshot& tree,
                           const std::vector<const ActorName*>& stalled);

/// What a test has left behind.
class Leaks {
 public:
  /// While the runtime still runs: the actors that nothing has stopped, and the open requests.
  void add_running(const StageState& state, const ActorSnapshot& tree);
  /// Once it has gone: the actors that are still held, and the tensors.
  void add_after_shutdown(const StageState& state, const std::vector<LiveTensor>& tensors);
  /// Empty, if there are none.
  std::string text() const;

 private:
  void add_actor(std::string_view kind, const std::string& path);

  std::set<std::string> actors_;
  std::vector<std::string> lines_;
};

}  // namespace troupe::detail
