#pragma once

#include "actors/testkit/stage_host.hpp"

namespace troupe::detail {

struct StageParts {
  /// `report` gets each of the stage's own failures.
  StageParts(const testkit::StageOptions& options, Schedule schedule,
             std::function<void(const std::string&)> report);

  static StageParts& of(const testkit::Stage& stage) { return *stage.parts_; }
  static testkit::Stage make_stage(std::unique_ptr<StageParts> parts) {
    return testkit::Stage(std::move(parts));
  }

  /// Ends the runtime, and reports what is left. Safe to repeat.
  void finish(bool test_has_failed);

  std::shared_ptr<StageHost> host;
  std::unique_ptr<Runtime> runtime;
  bool checks_leaks;
};

}  // namespace troupe::detail
