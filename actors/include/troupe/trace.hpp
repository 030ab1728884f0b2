#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include <troupe/runtime.hpp>

namespace troupe {
namespace detail {
class Host;
}

struct TraceOptions {
  std::int64_t max_events = 500'000;  ///< The newest events are kept, at about 150 bytes each.
};

/// Records a runtime's ops and messages until the trace is destroyed. It may be used from any
/// thread.
class Trace {
 public:
  /// Throws `Errc::already_exists` if the runtime is being traced.
  explicit Trace(const Runtime& runtime, TraceOptions options = {});
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  /// Writes the events so far as JSON that Perfetto opens. It blocks until the file is written.
  void save(const std::filesystem::path& path) const;

 private:
  std::shared_ptr<detail::Host> host_;
};

}  // namespace troupe
