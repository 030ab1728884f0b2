#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <source_location>
#include <string>
#include <string_view>

namespace troupe {

/// What kind of thing went wrong. Later releases may add codes.
enum class Errc : std::uint8_t {
  invalid_argument,   ///< A setting is out of range, a handle is null, or a call is misused.
  shape_mismatch,     ///< Shapes do not fit each other or the op, or there is no such axis.
  type_mismatch,      ///< Element types differ, or the op does not take that one.
  not_found,          ///< No file, variable, child, port or environment has that name.
  already_exists,     ///< The name or the log directory is taken, or a trace is running.
  no_gradient,        ///< An op between the result and its input has no gradient.
  cancelled,          ///< The caller cancelled, or the call's owner stopped.
  closed,             ///< The queue has ended, or the actor takes no more work.
  deadline_exceeded,  ///< The time that was allowed ran out.
  released,           ///< The array's memory scope has released it.
  overloaded,         ///< Too many requests are waiting. Nothing was done.
  stale,              ///< An update came from a snapshot that is too old. Nothing was changed.
  would_deadlock,     ///< A blocking call was made on a scheduler thread.
  out_of_memory,      ///< A `MemoryScope`'s limit, or the machine's or a GPU's memory, is used up.
  io,                 ///< The operating system refused a file operation.
  bad_format,         ///< A file is damaged, or is not what was asked for.
  unsupported,        ///< troupe lacks an op, setting, type or format version that a file needs.
  unavailable,        ///< A rank, MPI or a GPU cannot be used, or this is a forked child.
  failed,             ///< An op or a worker threw something else: see `Error::cause`.
};

/// The name of the code, as "shape_mismatch".
std::string_view to_string(Errc code);

/// The exception that troupe throws. Two kinds of exception reach you unwrapped: `std::bad_alloc`,
/// and whatever your own function throws in `BlockingPool::async_run` or
/// `Worker::async_run_blocking`. `what()` reads like this:
///
///     shape_mismatch: matmul "policy/matmul" (agent.cpp:42): f32[?, 64] has 64 columns but ...
class Error : public std::exception {
 public:
  Error(Errc code, std::string message);

  /// Wraps `cause` in an error that names `subject`, such as an op or an actor, as what failed. If
  /// `cause` is an `Error`, the result has the same code.
  static Error blame(std::string subject, std::exception_ptr cause,
                     std::source_location where = {});

  const char* what() const noexcept override;
  Errc code() const noexcept;
  /// What went wrong, without the code and the subject.
  const std::string& message() const noexcept;
  /// The op or the actor that failed, or empty.
  const std::string& subject() const noexcept;
  /// The subject, if there is one, and then the message.
  std::string description() const;
  /// The line of your program that built the failing op. Its `line()` is 0 when there is none.
  std::source_location where() const noexcept;
  /// What the subject threw, or null.
  std::exception_ptr cause() const noexcept;

 private:
  struct Data;
  explicit Error(Data data);
  std::shared_ptr<const Data> data_;
};

}  // namespace troupe
