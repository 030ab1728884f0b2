#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "engine/memory/ledger.hpp"
#include "engine/tensor/storage.hpp"
#include "io/onnx/tensor_reader.hpp"
#include "tests/support/models.hpp"

// The standard's own tests of single nodes, which Debian's libonnx-testdata installs.
namespace troupe::test {

inline NamedTensors read_node_data(const std::filesystem::path& folder, const std::string& stem,
                                   const std::vector<Port>& ports) {
  NamedTensors tensors;
  for (const Port& port : ports) {
    const std::string bytes = read_file(folder / (stem + std::to_string(tensors.size()) + ".pb"));
    detail::onnx::MissingFeatures missing;
    Tensor& read = tensors[port.name] =
        detail::onnx::TensorReader({}, missing).read(protozero::pbf_reader(bytes), false).tensor;
    if (port.dtype == bf16 && read.dtype() == u16)  // These files were written through NumPy.
      read = detail::copy_to_tensor({bf16, read.shape()}, read.bytes().data(), nullptr, {});
  }
  return tensors;
}

/// The outcome of each test in tests/io/onnx/node_tests_that_do_not_pass.txt, by its name.
inline std::map<std::string, std::string> node_tests_that_do_not_pass() {
  std::istringstream lines(read_file(data_file("../io/onnx/node_tests_that_do_not_pass.txt")));
  std::map<std::string, std::string> outcomes;
  for (std::string line; std::getline(lines, line);) {
    if (line.empty() || line.starts_with('#')) continue;
    const std::size_t space = line.find(' ');
    outcomes[line.substr(space + 1)] = line.substr(0, space);
  }
  return outcomes;
}

}  // namespace troupe::test
