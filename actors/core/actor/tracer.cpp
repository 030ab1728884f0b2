#include "actors/core/actor/tracer.hpp"

#include <boost/core/demangle.hpp>

#include "engine/tensor/fail.hpp"

namespace troupe::detail {

std::string message_name(const std::type_info& message) {
  const std::string type = boost::core::demangle(message.name());
  return type.substr(type.rfind(':') + 1);
}

void Tracer::start(std::int64_t max_spans) {
  if (max_spans < 1) fail(Errc::invalid_argument, "a trace must keep at least one event");
  const std::lock_guard lock(mutex_);
  if (on_.exchange(true)) fail(Errc::already_exists, "the runtime is already being traced");
  max_spans_ = max_spans;
  dropped_ = 0;
  started_ = clock_.now();
}

void Tracer::stop() {
  const std::lock_guard lock(mutex_);
  on_ = false;
  spans_.clear();
}

void Tracer::save(const Path& path) const {
  std::unique_lock lock(mutex_);
  const std::vector<Span> spans(spans_.begin(), spans_.end());
  const std::int64_t dropped = dropped_;
  lock.unlock();
  write_trace(path, spans, dropped);
}

void Tracer::record(Span span, Clock::Time begin) noexcept {
  span.thread = scheduler_.current_thread();
  span.duration = clock_.now() - begin;
  const std::lock_guard lock(mutex_);
  if (!on_ || begin < started_) return;
  span.begin = begin - started_;
  try {
    spans_.push_back(std::move(span));
  } catch (const std::bad_alloc&) {
    ++dropped_;
  }
  if (spans_.size() <= max_spans_) return;
  spans_.pop_front();
  ++dropped_;
}

ActionPtr Tracer::follow(const ActionPtr& action, const std::type_info& message,
                         const std::string& actor) noexcept {
  try {
    Span span{Span::Kind::message, message_name(message), actor, ++messages_};
    const Clock::Time sent = clock_.now();
    record({Span::Kind::send, "send " + span.name, actor, span.message}, sent);
    return make_action([this, action, span = std::move(span)]() mutable {
      const Clock::Time begin = clock_.now();
      action->run();
      record(std::move(span), begin);
    });
  } catch (const std::bad_alloc&) {
    ++dropped_;
    return action;
  }
}

}  // namespace troupe::detail
