#pragma once

#include "actors/testkit/stage_host.hpp"

namespace troupe::detail {

struct StageParts {
  /// `report` gets each of the stage's own failures.
  StageParts(const testkit::StageOptions& options, Schedule schedule,
             std::function<void(const std::string&)> report);

  /// Ends the runtime, and reports what is left. Safe to repeat.
  void finish(bool test_has_failed);

  std::shared_ptr<StageHost> host;
  std::unique_ptr<Runtime> runtime;
  bool checks_leaks;
};

struct StageAccess {
  static testkit::Stage make(std::unique_ptr<StageParts> parts) {
    return testkit::Stage(std::move(parts));
  }
  static StageParts& parts(const testkit::Stage& stage) { return *stage.parts_; }
  static StageHost& host(const testkit::Disk& disk) { return disk.host_; }
};

}  // namespace troupe::detail
