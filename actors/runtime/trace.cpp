#include <troupe/trace.hpp>

#include "actors/runtime/runtime_state.hpp"

namespace troupe {

Trace::Trace(const Runtime& runtime, TraceOptions options) : host_(detail::host_of(runtime)) {
  host_->tracer.start(options.max_events);
}

Trace::~Trace() { host_->tracer.stop(); }

void Trace::save(const std::filesystem::path& path) const { host_->tracer.save(path); }

}  // namespace troupe
