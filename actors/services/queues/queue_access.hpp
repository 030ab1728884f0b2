#pragma once

#include <troupe/queue.hpp>

namespace troupe::detail {

/// Whether a pop failed only because its queue has ended normally. A producer's failure names the
/// worker, whatever its code.
inline bool is_end_of_input(const Error& error) {
  return error.code() == Errc::closed && error.subject().empty();
}

struct QueueAccess {
  /// While a queue is held, pops wait. It must be of this rank.
  static void hold(const Queue& handle, bool held);
  /// Takes it out of its tree, and fails every call with `error`.
  static void end(const Queue& handle, const Error& error);
};

}  // namespace troupe::detail
