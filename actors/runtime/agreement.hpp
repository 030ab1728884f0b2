#pragma once

#include <fmt/core.h>

#include <map>
#include <span>

#include <troupe/checkpoint.hpp>
#include <troupe/optim.hpp>
#include <troupe/variable_store.hpp>

#include "actors/net/channel.hpp"

// How the ranks of a job come to start from the same place.
namespace troupe::detail {

/// What the ranks must agree on, by names that a user would know.
using JobSettings = std::map<std::string, std::string>;

/// A hash of the ops, settings and constants that `values` are computed from. Null ones are
/// skipped.
std::string fingerprint(std::span<const Value> values);
/// The graph's seed and variables, and the fingerprint of `values`.
JobSettings settings_of(const Graph& graph, std::span<const Value> values);
void add_metadata(JobSettings& settings, const Metadata& metadata);
std::string text_of(const optim::Rule& rule);

template <class T>
std::string text_of(const std::optional<T>& number) {
  return number ? fmt::format("{}", *number) : "none";
}

/// A collective. A rank whose settings are not those of rank 0 stops the job with the first
/// difference.
Task<> agree(Channel ranks, JobSettings settings);
/// A collective, which gives every rank the contents that rank 0 has.
Task<> share_variables(Channel ranks, VariableStore store, std::vector<Variable> variables);

}  // namespace troupe::detail
