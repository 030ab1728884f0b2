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

/// Which of its occasions a fault strikes at. They count from when it is added, over all that its
/// pattern matches. By default it strikes at every one.
struct When {
  std::optional<std::int64_t> only;  ///< Just this occasion. The first is 1.
  double chance = 1;                 ///< From 0 to 1, at each occasion.
};

/// The first is 1.
inline When nth(std::int64_t occasion) { return {.only = occasion}; }
/// An exhaustive search tries both outcomes, whatever the chance.
inline When by_chance(double chance) { return {.chance = chance}; }

/// A fault that has been added. Dropping the handle changes nothing.
class Fault {
 public:
  /// How often it has struck.
  std::int64_t hits() const noexcept;
  /// It strikes no more, and what it held up, filled or switched off goes on.
  void lift() const noexcept;

 private:
  friend class Faults;
  explicit Fault(std::shared_ptr<detail::FaultRule> rule) : rule_(std::move(rule)) {}

  std::shared_ptr<detail::FaultRule> rule_;
};

/// Adds faults to a stage. Patterns are the shell's, and `*` matches slashes too. A fault that
/// never has an occasion, as with a misspelt path, fails the test.
class Faults {
 public:
  Faults(const Faults&) = delete;
  Faults& operator=(const Faults&) = delete;

  /// A worker's messages are its start, and the end of each await. It handles the one that is
  /// struck, and dies at its next await, which has no effect, or else as it returns. It cannot
  /// catch that. Its locals are destroyed, and its supervisor sees `Errc::failed`.
  Fault crash(std::string workers, When when = {}) const;

  /// Holds an actor up before a message, and a session before an op. The file thread is
  /// the actor "(disk)", and a GPU's streams are "(cuda:0 upload)", "(cuda:0 compute)" and
  /// "(cuda:0 download)".
  Fault delay(std::string actors, std::chrono::nanoseconds duration, When when = {}) const;
  /// As `delay`, until the fault is lifted or a destructor waits for the actor.
  Fault stall(std::string actors, When when = {}) const;

  /// Fails an op, by name or by kind, with `Errc::failed`. Ops that a plan has folded away or fused
  /// into another have no occasion.
  Fault fail_op(std::string ops, When when = {}) const;
  /// Fails a tensor's allocation, by its `LiveTensor::scope`, with `Errc::out_of_memory`.
  Fault fail_allocation(std::string scopes, When when = {}) const;
  /// Fails a GPU, such as "cuda:0", for good. Each kernel is an occasion.
  Fault fail_gpu(std::string devices, When when = {}) const;

  /// A write takes only some of its bytes, as the system call may.
  Fault short_write(When when = {}) const;
  /// The disk fills up within a write, and stays full until the fault is lifted.
  Fault fill_disk(When when = {}) const;
  /// The power fails at a write, a sync or a rename. Actors run on, but every file operation fails
  /// until the fault is lifted.
  Fault cut_power(When when = {}, Loss loss = Loss::all) const;

 private:
  friend class Stage;
  explicit Faults(detail::StageHost& host) : host_(host) {}

  detail::StageHost& host_;
};

}  // namespace troupe::testkit
