#include "actors/testkit/history.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "actors/core/actor/tracer.hpp"

namespace troupe::detail {

std::uint64_t hash_of(std::string_view text) { return std::hash<std::string_view>()(text); }

std::string time_text(std::chrono::nanoseconds time) {
  const double seconds = std::chrono::duration<double>(time).count();
  return seconds >= 1 || seconds == 0 ? fmt::format("{:.9g} s", seconds)
                                      : fmt::format("{:.9g} ms", seconds * 1e3);
}

void History::mix(std::uint64_t value) {
  digest_ = (digest_ ^ value) * 0x9E3779B97F4A7C15U;
  digest_ ^= digest_ >> 32U;
}

std::uint64_t History::hash_of_literal(const char* text) {
  auto& [known, hash] = hashes_[std::hash<const char*>()(text) % hashes_.size()];
  if (std::exchange(known, text) != text) hash = hash_of(text);
  return hash;
}

void History::add(std::chrono::nanoseconds time, const ActorName& to, const MessageInfo& message) {
  mix(time.count());
  mix(to.hash);
  mix(message.from->hash);
  mix(hash_of_literal(message.type != nullptr ? message.type->name() : message.description));
  mix(message.error ? 1 + static_cast<std::uint64_t>(*message.error) : 0);
  ++count_;
  if (kept_ == 0) return;
  latest_ = ring_.empty() || latest_ + 1 == kept_ ? 0 : latest_ + 1;
  Step& step = latest_ < ring_.size() ? ring_[latest_] : ring_.emplace_back();
  step.time = time;
  step.to = &to;
  step.message = message;
  step.op.clear();
  step.annotations.clear();
}

void History::name_op(std::string name) {
  mix(hash_of(name));
  if (!ring_.empty()) ring_[latest_].op = std::move(name);
}

void History::annotate(const std::string& text) {
  if (!ring_.empty()) ring_[latest_].annotations += fmt::format("{:>8}{}\n", "! ", text);
}

std::string History::text() const {
  if (ring_.empty()) return "";
  std::size_t time_width = 0;
  std::size_t from_width = 0;
  std::size_t to_width = 0;
  for (const Step& step : ring_) {
    time_width = std::max(time_width, time_text(step.time).size());
    from_width = std::max(from_width, step.message.from->text.size());
    to_width = std::max(to_width, step.to->text.size());
  }
  std::string text = fmt::format("The last {} of {} steps:\n", ring_.size(), count_);
  for (std::int64_t number = count_ - std::ssize(ring_); number < count_; ++number) {
    const auto& [time, to, message, op, annotations] = ring_[number % kept_];
    std::string what = message.type != nullptr ? message_name(*message.type) : message.description;
    if (message.is_answer)
      what += message.error ? fmt::format(" failed: {}", to_string(*message.error)) : " answered";
    if (!op.empty()) what += ' ' + op;
    text += fmt::format("{:>6}  {:>{}}  {:<{}} -> {:<{}}  {}\n{}", number + 1, time_text(time),
                        time_width, message.from->text, from_width, to->text, to_width, what,
                        annotations);
  }
  return text;
}

}  // namespace troupe::detail
