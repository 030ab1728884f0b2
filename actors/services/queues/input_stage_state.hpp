#pragma once

#include <troupe/pipeline.hpp>

namespace troupe::detail {

struct InputStageAccess {
  /// From its next start, the stage gives that rank's rows of each batch, which may be none. The
  /// ranks' rows, end to end, are the batch.
  static void share(const InputStage& stage, int rank, int ranks);
  /// Ends the pass in progress, as if its input had ended. It does not wait.
  static void end_pass(const InputStage& stage) { stage.output().close(); }
  /// Its steps and their settings.
  static std::string describe(const InputStage& stage);
};

}  // namespace troupe::detail
