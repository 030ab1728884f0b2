#pragma once

#include <troupe/rl/algorithm.hpp>

// troupe's own algorithms, each of which is defined in the file of its name.
namespace troupe::detail {

using AlgorithmPtr = std::unique_ptr<rl::BaseAlgorithm>;

AlgorithmPtr algorithm_of(const rl::AlgorithmContext& context, const rl::Ppo& ppo);
AlgorithmPtr algorithm_of(const rl::AlgorithmContext& context, const rl::Impala& impala);
AlgorithmPtr algorithm_of(const rl::AlgorithmContext& context, const rl::A3c& a3c);
AlgorithmPtr algorithm_of(const rl::AlgorithmContext& context, const rl::Sac& sac);
AlgorithmPtr algorithm_of(const rl::AlgorithmContext& context, const rl::Td3& td3);
AlgorithmPtr algorithm_of(const rl::AlgorithmContext& context, const rl::Dqn& dqn);

}  // namespace troupe::detail
