#pragma once

#include <fmt/core.h>

#include <map>
#include <span>

#include <troupe/checkpoint.hpp>
#include <troupe/optim.hpp>
#include <troupe/variable_store.hpp>

#include "actors/net/channel.hpp"

// Makes sure that the ranks of a job start with the same settings and the same variables.
namespace troupe::detail {

/// The settings that all ranks must have in common. The names appear in error messages.
using JobSettings = std::map<std::string, std::string>;

/// A hash of the ops, attributes and constants that `values` are computed from. Null values are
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

/// A collective that compares each rank's settings with those of rank 0. A rank that differs stops
/// the job, with an error that names the first difference.
Task<> agree(Channel ranks, JobSettings settings);
/// A collective that copies `variables` from the store of rank 0 to the stores of the other ranks.
Task<> share_variables(Channel ranks, VariableStore store, std::vector<Variable> variables);

}  // namespace troupe::detail
