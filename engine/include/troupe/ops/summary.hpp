#pragma once

#include <string_view>

#include <troupe/graph.hpp>

/// Summaries that live in a graph. Each is tagged with `name` in `scope`, and a tag can be used
/// once. Fetch one, or `Graph::summaries`, and pass the tensor to `SummaryWriter::write`. That
/// tensor is opaque, and is not for storing.
namespace troupe::summary {

/// `value` must have exactly one element.
Value scalar(const Graph& scope, std::string_view name, const Arg& value);
Value histogram(const Graph& scope, std::string_view name, const Arg& values);
/// `pixels` is as for `SummaryWriter::image`.
Value image(const Graph& scope, std::string_view name, const Arg& pixels);

}  // namespace troupe::summary
