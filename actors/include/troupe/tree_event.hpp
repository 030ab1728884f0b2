#pragma once

#include <cstdint>
#include <exception>
#include <string>

#include <troupe/callback.hpp>

namespace troupe {

/// Something that went wrong in a supervision tree.
struct TreeEvent {
  enum class Kind : std::uint8_t {
    restarted,      ///< A child has ended, and will be started again.
    failed,         ///< A worker has thrown, and its supervisor will not start it again.
    escalated,      ///< A supervisor has had too many restarts, and has given up.
    overdue,        ///< A child was asked to stop, and has missed its deadline.
    sink_failed,    ///< A writer has lost events, or a checkpoint could not be saved.
    job_stopped,    ///< A rank has failed or stopped its `Cluster`, so the whole runtime stops.
    device_failed,  ///< A GPU has failed for good. All that uses it fails with `Errc::unavailable`.
  };

  Kind kind{};
  std::string path{};          ///< The path of the actor that the event is about.
  std::exception_ptr error{};  ///< An `Error`. Null only if a permanent worker ended without one.
};

/// A handler is called on the runtime's threads, one event at a time. It must not block, and cannot
/// return a `Task`. An exception that it throws is written to standard error.
using TreeEventHandler = detail::PlainFunction<const TreeEvent&>;

}  // namespace troupe
