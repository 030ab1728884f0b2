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
  std::int64_t max_events = 500'000;  ///< The newest are kept. Each takes about 150 bytes.
};

/// Records a runtime's ops and messages for as long as it lives. It may be used from any thread.
class Trace {
 public:
  /// Throws `Errc::already_exists` if the runtime is being traced.
  explicit Trace(const Runtime& runtime, TraceOptions options = {});
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  /// Writes what it has so far as JSON that Perfetto opens. It blocks on the file.
  void save(const std::filesystem::path& path) const;

 private:
  std::shared_ptr<detail::Host> host_;
};

}  // namespace troupe
