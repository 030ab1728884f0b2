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

void History::add(std::chrono::nanoseconds time, const Name& to, const Letter& letter) {
  mix(time.count());
  mix(to.hash);
  mix(letter.from->hash);
  mix(hash_of_literal(letter.type != nullptr ? letter.type->name() : letter.words));
  mix(letter.error ? 1 + static_cast<std::uint64_t>(*letter.error) : 0);
  ++count_;
  if (kept_ == 0) return;
  latest_ = ring_.empty() || latest_ + 1 == kept_ ? 0 : latest_ + 1;
  Step& step = latest_ < ring_.size() ? ring_[latest_] : ring_.emplace_back();
  step.time = time;
  step.to = &to;
  step.letter = letter;
  step.op.clear();
  step.remarks.clear();
}

void History::name_op(std::string name) {
  mix(hash_of(name));
  if (!ring_.empty()) ring_[latest_].op = std::move(name);
}

void History::remark(const std::string& text) {
  if (!ring_.empty()) ring_[latest_].remarks += fmt::format("{:>8}{}\n", "! ", text);
}

std::string History::text() const {
  if (ring_.empty()) return "";
  std::size_t time_width = 0;
  std::size_t from_width = 0;
  std::size_t to_width = 0;
  for (const Step& step : ring_) {
    time_width = std::max(time_width, time_text(step.time).size());
    from_width = std::max(from_width, step.letter.from->text.size());
    to_width = std::max(to_width, step.to->text.size());
  }
  std::string text = fmt::format("The last {} of {} steps:\n", ring_.size(), count_);
  for (std::int64_t number = count_ - std::ssize(ring_); number < count_; ++number) {
    const auto& [time, to, letter, op, remarks] = ring_[number % kept_];
    std::string what = letter.type != nullptr ? message_name(*letter.type) : letter.words;
    if (letter.is_answer)
      what += letter.error ? fmt::format(" failed: {}", to_string(*letter.error)) : " answered";
    if (!op.empty()) what += ' ' + op;
    text +=
        fmt::format("{:>6}  {:>{}}  {:<{}} -> {:<{}}  {}\n{}", number + 1, time_text(time),
                    time_width, letter.from->text, from_width, to->text, to_width, what, remarks);
  }
  return text;
}

}  // namespace troupe::detail
