#pragma once

#include <troupe/queue.hpp>

namespace troupe::detail {

struct QueueAccess {
  /// While a queue is held, pops wait. It must be of this rank.
  static void hold(const Queue& handle, bool held);
  /// Takes it out of its tree, and fails every call with `error`.
  static void end(const Queue& handle, const Error& error);
};

}  // namespace troupe::detail
