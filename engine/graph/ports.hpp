#pragma once

#include <span>
#include <vector>

#include <troupe/signature.hpp>

namespace troupe::detail {

/// The ports of a signature's inputs or outputs. Throws for a null value, and for a name that is
/// empty or is given twice.
std::vector<Port> ports_of(std::span<const NamedValue> values);

/// Throws unless a tensor of that type could be fed to `port`.
void require_fit(const Port& port, const TensorType& type);
/// The input of that name. Throws if there is none.
const Port& find_port(std::span<const Port> inputs, std::string_view name);
/// The tensor for each of `inputs`, in order. Throws if one is missing or left over. If any of
/// `optional` is given, an entry for each of those follows, which is checked to fit, or else is
/// null.
std::vector<Tensor> in_port_order(std::span<const Port> inputs, const NamedTensors& tensors,
                                  std::span<const Port> optional = {});

}  // namespace troupe::detail
