#pragma once

#include <troupe/troupe.hpp>

#include "tests/support/actors.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {

inline constexpr Tolerance model_tolerance{1e-3, 1e-4};

/// One of PyTorch's exports, with inputs and ONNX Runtime's outputs.
struct ExportedModel {
  explicit ExportedModel(const std::string& name) : folder(data_file("onnx/" + name)) {
    for (const Port& port : model.inputs())
      inputs[port.name] = read_npy(folder / ("in_" + port.name + ".npy"));
    for (const Port& port : model.outputs())
      outputs[port.name] = read_npy(folder / ("out_" + port.name + ".npy"));
  }

  std::filesystem::path folder;
  std::filesystem::path path = folder / "model.onnx";
  OnnxModel model = read_onnx(path);
  NamedTensors inputs;
  NamedTensors outputs;
};

struct RecordedRun {
  NamedTensors inputs;
  NamedTensors outputs;
};

/// The runs in the files in_N.npz and out_N.npz of `folder`, of which there must be at least one.
inline std::vector<RecordedRun> recorded_runs(const std::filesystem::path& folder) {
  std::vector<RecordedRun> runs;
  const auto file = [&](const std::string& stem) {
    return folder / (stem + std::to_string(runs.size()) + ".npz");
  };
  do {
    runs.push_back({read_npz(file("in_")), read_npz(file("out_"))});
  } while (exists(file("in_")));
  return runs;
}

inline OnnxModel onnx_case(const std::string& name) {
  return read_onnx(data_file("onnx_cases/" + name + "/model.onnx"));
}

inline testing::AssertionResult are_near(const NamedTensors& got, const NamedTensors& wanted,
                                         Tolerance tolerance = model_tolerance) {
  if (got.size() != wanted.size())
    return testing::AssertionFailure() << got.size() << " tensors, not " << wanted.size();
  std::string faults;
  for (const auto& [name, tensor] : wanted) {
    const testing::AssertionResult result = is_near(got.at(name), tensor, tolerance);
    if (!result) faults += name + ": " + result.message() + '\n';
  }
  return faults.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << faults;
}

inline NamedTensors rows_of(NamedTensors tensors, std::int64_t begin, std::int64_t end) {
  for (auto& [name, tensor] : tensors) tensor = tensor.rows(begin, end);
  return tensors;
}

}  // namespace troupe::test
