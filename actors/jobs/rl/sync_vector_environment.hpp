#pragma once

#include <troupe/rl/environment.hpp>

namespace troupe::detail {

/// Makes `count` environments with `spec.make`, and steps them one after another, as Gymnasium's
/// `SyncVectorEnv` does. It truncates their episodes at `spec.max_episode_steps`.
std::unique_ptr<rl::VectorEnvironment> make_sync_vector_environment(const Worker& self,
                                                                    const rl::EnvironmentSpec& spec,
                                                                    std::int64_t count);

}  // namespace troupe::detail
