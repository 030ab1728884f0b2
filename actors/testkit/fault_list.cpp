#include "actors/testkit/fault_list.hpp"

#include <fnmatch.h>

#include "engine/tensor/fail.hpp"

namespace troupe::detail {

std::string FaultRule::text() const {
  constexpr std::array calls{"crash",    "delay",       "stall",     "fail_op",  "fail_allocation",
                             "fail_gpu", "short_write", "fill_disk", "cut_power"};
  const char* call = calls.at(static_cast<std::size_t>(kind));
  return kind >= Kind::short_write ? fmt::format("{}()", call)
                                   : fmt::format("{}(\"{}\")", call, pattern);
}

std::shared_ptr<FaultRule> FaultList::add(FaultRule rule) {
  const bool is_chance = rule.when.chance >= 0 && rule.when.chance <= 1;
  if (rule.when.only.value_or(1) < 1 || !is_chance || rule.delay.count() < 0) {
    fail(Errc::invalid_argument,
         "{}: occasions count from 1, a chance is from 0 to 1, and a delay is not negative",
         rule.text());
  }
  return rules_.emplace_back(std::make_shared<FaultRule>(std::move(rule)));
}

FaultRule* FaultList::trigger(FaultRule::Kind kind, const std::string& name,
                              const std::string& other_name) {
  FaultRule* first = nullptr;
  for (const std::shared_ptr<FaultRule>& rule : rules_) {
    const auto matches = [&](const std::string& text) {
      return text == rule->pattern || ::fnmatch(rule->pattern.c_str(), text.c_str(), 0) == 0;
    };
    if (rule->kind != kind || rule->is_lifted ||
        (!matches(name) && (other_name.empty() || !matches(other_name))))
      continue;
    ++rule->occasions;
    if (first == nullptr && rule->occasions == rule->when.only.value_or(rule->occasions) &&
        chooser_.happens(rule->when.chance)) {
      first = rule.get();
      ++first->hits;
    }
  }
  return first;
}

void FaultList::lift_all() {
  for (const auto& rule : rules_) rule->is_lifted = true;
}

void FaultList::note_use(FaultUse& use) const {
  for (const auto& rule : rules_) use[rule->text()] |= rule->occasions > 0;
}

std::string unused_faults(const FaultUse& use) {
  std::string message;
  for (const auto& [text, is_used] : use) {
    if (!is_used) message += fmt::format("The fault {} never had an occasion to strike.\n", text);
  }
  return message;
}

}  // namespace troupe::detail
