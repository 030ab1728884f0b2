#include "actors/frontends/server/prompt_queue.hpp"

#include <algorithm>

namespace troupe::server {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr double weight_of_earlier_prompts = 0.95;
constexpr double admission_margin = 2;

}  // namespace

void PromptQueue::advance(Time now, bool lacks_memory) {
  if (is_saturated()) seconds_ += Seconds(now - now_).count();
  now_ = now;
  lacks_memory_ = lacks_memory;
}

void PromptQueue::add(const Prompt& prompt) {
  deadlines_.insert(prompt.deadline);
  waiting_tokens_ += prompt.tokens;
}

void PromptQueue::remove(const Prompt& prompt, bool was_computed) {
  if (was_computed && is_saturated()) {
    seconds_ *= weight_of_earlier_prompts;
    tokens_ = (tokens_ + static_cast<double>(prompt.tokens)) * weight_of_earlier_prompts;
  }
  deadlines_.erase(deadlines_.find(prompt.deadline));
  waiting_tokens_ -= prompt.tokens;
}

bool PromptQueue::admits(const Prompt& prompt) const {
  if (!is_saturated() || tokens_ == 0) return true;
  // One long prompt must not shut out all the short ones, which each cost it at most a step.
  if (deadlines_.size() == 1 && prompt.tokens < step_tokens_ && !lacks_memory_) return true;
  const Seconds work(static_cast<double>(waiting_tokens_ + prompt.tokens) * seconds_ / tokens_);
  return admission_margin * work <= std::min(prompt.deadline, *deadlines_.begin()) - now_;
}

}  // namespace troupe::server
