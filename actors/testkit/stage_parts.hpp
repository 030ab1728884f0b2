#pragma once

#include "actors/testkit/stage_host.hpp"

namespace troupe::detail {

/// What a `Stage` owns. A search builds this itself, to give each stage its schedule and to collect
/// the stage's failures.
struct StageParts {
  /// `report` is called with each failure that the stage itself finds, such as a deadlock or a
  /// leak.
  StageParts(const testkit::StageOptions& options, Schedule schedule,
             std::function<void(const std::string&)> report);

  static StageParts& of(const testkit::Stage& stage) { return *stage.parts_; }
  static testkit::Stage make_stage(std::unique_ptr<StageParts> parts) {
    return testkit::Stage(std::move(parts));
  }

  /// Destroys the runtime, and reports any leaks. Safe to repeat.
  void finish(bool test_has_failed);

  std::shared_ptr<StageHost> host;
  std::unique_ptr<Runtime> runtime;
  bool checks_leaks;
};

}  // namespace troupe::detail
