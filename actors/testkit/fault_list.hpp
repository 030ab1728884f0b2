#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <troupe/testkit/faults.hpp>

#include "actors/testkit/chooser.hpp"

namespace troupe::detail {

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

  /// As the call that added it.
  std::string text() const;

  Kind kind;
  std::string pattern;  ///< Empty for the disk.
  testkit::When when;
  std::chrono::nanoseconds delay{};
  testkit::Loss loss = testkit::Loss::all;
  std::int64_t occasions = 0;
  std::int64_t hits = 0;
  bool is_lifted = false;
};

inline bool is_active(const FaultRule* rule) { return rule != nullptr && !rule->is_lifted; }

/// Whether each fault, by its text, has had an occasion.
using FaultUse = std::map<std::string, bool>;

/// Decides when the faults of one stage strike.
class FaultList {
 public:
  explicit FaultList(Chooser& chooser) : chooser_(chooser) {}

  std::shared_ptr<FaultRule> add(FaultRule rule);
  bool is_empty() const { return rules_.empty(); }
  /// Counts an occasion for the faults of that kind that match either name. Returns the first that
  /// strikes, or null.
  FaultRule* trigger(FaultRule::Kind kind, const std::string& name = {},
                     const std::string& other_name = {});

  void lift_all();
  void note_use(FaultUse& use) const;

 private:
  Chooser& chooser_;
  std::vector<std::shared_ptr<FaultRule>> rules_;
};

/// A message about the faults that have had no occasion, or nothing.
std::string unused_faults(const FaultUse& use);

}  // namespace troupe::detail
