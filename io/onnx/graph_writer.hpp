#pragma once

#include <set>
#include <string>
#include <variant>
#include <vector>

#include <troupe/checkpoint.hpp>
#include <troupe/signature.hpp>

#include "engine/tensor/shapes.hpp"

namespace troupe::detail::onnx {

/// Builds the bytes of a model. Values are known by their names.
class GraphWriter {
 public:
  using Names = std::vector<std::string>;
  using IntegerAttribute = std::pair<const char*, std::variant<Index, Dims>>;

  /// Reserves and returns a unique name: `wanted`, with a number appended if that is taken.
  std::string claim(const std::string& wanted);

  void add_input(const Port& port);
  /// The name of `port` must have come from `claim`.
  void add_output(const Port& port, const std::string& value);
  std::string add_tensor(const Tensor& tensor, const std::string& name = "constant");
  std::string add_list(const Dims& numbers) {
    return add_tensor(tensor(numbers, {std::ssize(numbers)}));
  }
  /// Adds a node with one result, and returns that result's name.
  std::string add_node(std::string_view op, const Names& inputs,
                       const std::vector<IntegerAttribute>& attributes = {});

  std::string finish(const Metadata& metadata) const;

 private:
  void write_node(std::string_view op, const Names& inputs, const std::string& output,
                  const std::vector<IntegerAttribute>& attributes);

  std::set<std::string> names_;
  std::string graph_;
};

}  // namespace troupe::detail::onnx
