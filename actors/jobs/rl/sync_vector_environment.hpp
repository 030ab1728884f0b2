#pragma once

#include <troupe/rl/environment.hpp>

namespace troupe::detail {

/// `count` environments of `spec.make` as one vector, with the spec's time limit.
std::unique_ptr<rl::VectorEnvironment> make_in_turn(const Worker& self,
                                                    const rl::EnvironmentSpec& spec,
                                                    std::int64_t count);

}  // namespace troupe::detail
