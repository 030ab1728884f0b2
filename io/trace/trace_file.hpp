#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "io/files/file.hpp"

namespace troupe::detail {

/// An interval in which one thread ran an op, sent a message or handled one.
struct Span {
  enum class Kind : std::uint8_t { op, send, message };

  Kind kind;
  std::string name;
  std::string actor;
  std::uint64_t message = 0;  ///< Joins a send to its handling.
  int thread = -1;            ///< Negative outside the scheduler.
  std::chrono::nanoseconds begin{};
  std::chrono::nanoseconds duration{};
};

/// Writes the Trace Event Format, in JSON, which Perfetto opens.
void write_trace(const Path& path, const std::vector<Span>& spans, std::int64_t dropped);

}  // namespace troupe::detail
