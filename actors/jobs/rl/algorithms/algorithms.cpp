#include "actors/jobs/rl/algorithms/algorithms.hpp"

#include "engine/tensor/fail.hpp"

namespace troupe {
namespace detail {
namespace {

AlgorithmPtr algorithm_of(const rl::AlgorithmContext& context, const rl::AlgorithmFactory& make) {
  AlgorithmPtr made = make ? make(context) : nullptr;
  if (!made) fail(Errc::invalid_argument, "the agent's algorithm was made null");
  return made;
}

}  // namespace
}  // namespace detail

std::unique_ptr<rl::BaseAlgorithm> rl::make_algorithm(const AlgorithmContext& context,
                                                      const Algorithm& algorithm) {
  using namespace detail;
  return std::visit([&](const auto& options) { return algorithm_of(context, options); }, algorithm);
}

}  // namespace troupe
