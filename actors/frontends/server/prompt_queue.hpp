#pragma once

#include <chrono>
#include <cstdint>
#include <set>

namespace troupe::server {

/// Follows the prompts that wait for their first token, and decides whether there is time for more.
///
/// The rate of prompt tokens is measured, and used, only while the generator is saturated. At other
/// times its steps have room to spare, so a prompt's wait says little of what it can do.
class PromptQueue {
 public:
  using Time = std::chrono::steady_clock::time_point;
  struct Prompt {
    std::int64_t tokens = 0;
    Time deadline{};
  };

  /// `step_tokens` is the most that the generator computes in one step.
  explicit PromptQueue(std::int64_t step_tokens) : step_tokens_(step_tokens) {}

  /// For a model that takes over the clients of another.
  void copy_rate_from(const PromptQueue& other) {
    seconds_ = other.seconds_;
    tokens_ = other.tokens_;
  }

  /// Call it before each of the next three. `lacks_memory` says whether sequences wait for memory.
  void advance(Time now, bool lacks_memory);
  void add(const Prompt& prompt);
  /// A prompt has got its first token, or has ended without one.
  void remove(const Prompt& prompt, bool was_computed);
  /// Prompts take turns, so a new one delays the earlier ones too. It is admitted if all the work,
  /// at half the measured rate, would be done before any deadline.
  bool admits(const Prompt& prompt) const;

 private:
  bool is_saturated() const {
    return waiting_tokens_ >= step_tokens_ || (lacks_memory_ && waiting_tokens_ > 0);
  }

  std::int64_t step_tokens_;
  std::int64_t waiting_tokens_ = 0;
  std::multiset<Time> deadlines_;
  bool lacks_memory_ = false;
  Time now_;
  // Sums over the times of saturation, which decay with each prompt.
  double seconds_ = 0;
  double tokens_ = 0;
};

}  // namespace troupe::server
