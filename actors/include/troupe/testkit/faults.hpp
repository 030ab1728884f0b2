#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <troupe/testkit/disk.hpp>

namespace troupe::detail {
struct FaultRule;
}

namespace troupe::testkit {

/// Says when a fault triggers. An occasion is an event at which the fault could trigger, such as a
/// write for `short_write`. Occasions are counted from the moment the fault is added, with one
/// count for everything that its pattern matches. By default a fault triggers on every occasion.
struct When {
  std::optional<std::int64_t> only{};  ///< Trigger only on this occasion. The first is number 1.
  double chance = 1;  ///< The probability of triggering on each occasion, from 0 to 1.
};

/// Triggers the fault on one occasion only. The first is number 1.
inline When nth(std::int64_t occasion) { return {.only = occasion}; }
/// Triggers the fault at random. An exhaustive search tries both outcomes of each occasion, for any
/// chance that is not 0 or 1.
inline When by_chance(double chance) { return {.chance = chance}; }

/// A handle to a fault that has been added. Destroying the handle does not remove the fault.
class Fault {
 public:
  /// How many times the fault has triggered.
  std::int64_t hits() const noexcept;
  /// Ends the fault. Actors that it delayed or stalled continue, and a disk that it filled or
  /// switched off works again.
  void lift() const noexcept;

 private:
  friend class Faults;
  explicit Fault(std::shared_ptr<detail::FaultRule> rule) : rule_(std::move(rule)) {}

  std::shared_ptr<detail::FaultRule> rule_;
};

/// Injects faults into a stage. The string arguments are shell patterns, in which `*` also matches
/// slashes. To catch misspelt paths, a fault that never has an occasion fails the test.
class Faults {
 public:
  Faults(const Faults&) = delete;
  Faults& operator=(const Faults&) = delete;

  /// Crashes a worker. The occasions are the worker's start and the completion of each of its
  /// awaits. The worker runs on from that point, and dies when it next awaits or when it returns.
  /// That last await has no effect, and the worker cannot catch the crash. Its local variables are
  /// destroyed, and its supervisor sees `Errc::failed`.
  Fault crash(std::string workers, When when = {}) const;

  /// Delays an actor by `duration` before it handles a message, or a session before it runs an op.
  /// The file thread is matched as the actor "(disk)", and a GPU's streams as "(cuda:0 upload)",
  /// "(cuda:0 compute)" and "(cuda:0 download)".
  Fault delay(std::string actors, std::chrono::nanoseconds duration, When when = {}) const;
  /// Like `delay`, but lasts until the fault is lifted or a destructor has to wait for the actor.
  Fault stall(std::string actors, When when = {}) const;

  /// Fails an op with `Errc::failed`. The pattern is matched against the op's name and its kind. An
  /// op that the plan has folded away or fused into another gives no occasion.
  Fault fail_op(std::string ops, When when = {}) const;
  /// Fails a tensor's allocation with `Errc::out_of_memory`. The pattern is matched against the
  /// tensor's `LiveTensor::scope`.
  Fault fail_allocation(std::string scopes, When when = {}) const;
  /// Fails a GPU, such as "cuda:0", permanently. Each kernel that the GPU runs is an occasion.
  Fault fail_gpu(std::string devices, When when = {}) const;

  /// Makes a write accept only some of its bytes, as the system call is allowed to.
  Fault short_write(When when = {}) const;
  /// Fills the disk part-way through a write. It stays full until the fault is lifted.
  Fault fill_disk(When when = {}) const;
  /// Cuts the disk's power at a write, a sync or a rename. Actors keep running, but every file
  /// operation fails until the fault is lifted.
  Fault cut_power(When when = {}, Loss loss = Loss::all) const;

 private:
  friend class Stage;
  explicit Faults(detail::StageHost& host) : host_(host) {}

  detail::StageHost& host_;
};

}  // namespace troupe::testkit
