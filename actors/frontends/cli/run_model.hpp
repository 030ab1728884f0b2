#pragma once

#include <vector>

#include <troupe/predictor.hpp>

#include "options.hpp"

// What the two forms of `troupe run` share.
namespace troupe::cli {

/// There must be at least one value.
double median_of(std::vector<double> values);

/// `troupe run --generate`. Returns the exit status.
int generate_tokens(const RunOptions& options, const Runtime& runtime, const Predictor& model,
                    const NamedTensors& inputs);

}  // namespace troupe::cli
