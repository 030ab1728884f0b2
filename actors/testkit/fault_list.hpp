#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <troupe/testkit/faults.hpp>

#include "actors/testkit/chooser.hpp"

namespace troupe::detail {

/// One fault that a test has added, with its counts.
struct FaultRule {
  enum class Kind : std::uint8_t {
    crash,
    delay,
    stall,
    fail_op,
    fail_allocation,
    fail_gpu,
    short_write,
    fill_disk,
    cut_power
  };

  /// The fault in the form of the call that added it, such as `crash("learner")`.
  std::string text() const;

  Kind kind;
  std::string pattern;  ///< Empty for a fault of the disk.
  testkit::When when;
  std::chrono::nanoseconds delay{};
  testkit::Loss loss = testkit::Loss::all;
  std::int64_t occasions = 0;
  std::int64_t hits = 0;
  bool is_lifted = false;
};

inline bool is_active(const FaultRule* rule) { return rule != nullptr && !rule->is_lifted; }

/// Maps the text of each fault to whether it has had an occasion. A search gathers this over all of
/// its schedules.
using FaultUse = std::map<std::string, bool>;

/// Holds the faults of one stage, and decides when they trigger.
class FaultList {
 public:
  explicit FaultList(Chooser& chooser) : chooser_(chooser) {}

  std::shared_ptr<FaultRule> add(FaultRule rule);
  bool is_empty() const { return rules_.empty(); }
  /// Counts an occasion for each fault of this kind whose pattern matches either name. Returns the
  /// first fault that triggers, or null.
  FaultRule* trigger(FaultRule::Kind kind, const std::string& name = {},
                     const std::string& other_name = {});

  void lift_all();
  void note_use(FaultUse& use) const;

 private:
  Chooser& chooser_;
  std::vector<std::shared_ptr<FaultRule>> rules_;
};

/// A message that lists the faults that never had an occasion. It is empty if there are none.
std::string unused_faults(const FaultUse& use);

}  // namespace troupe::detail
