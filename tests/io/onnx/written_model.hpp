#pragma once

#include <cstdlib>

#include "tests/support/models.hpp"

namespace troupe::test {

/// A signature that has been written to a file and read back.
///
/// If `TROUPE_KEEP_EXPORT` names a folder, the file stays there, with the inputs and outputs of
/// each call of `gives`. tests/peers/test_exports.py checks those with ONNX Runtime.
class WrittenModel {
 public:
  WrittenModel(const Runtime& runtime, const Signature& signature, const NamedTensors& variables,
               const std::string& name)
      : folder_(new_folder(name)),
        model_(round_trip(signature, variables)),
        predictor_(runtime, model_) {}

  const OnnxModel& model() const { return model_; }

  testing::AssertionResult gives(const NamedTensors& inputs, const NamedTensors& wanted,
                                 Tolerance tolerance = {1e-5, 1e-6}) {
    const auto fit_numpy = [](const NamedTensors& tensors) {
      return std::ranges::none_of(tensors, [](const auto& x) { return x.second.dtype() == bf16; });
    };
    if (kept_ != nullptr && fit_numpy(inputs) && fit_numpy(wanted)) {
      const std::string suffix = std::to_string(runs_++) + ".npz";
      write_npz(folder_ / ("in_" + suffix), inputs);
      write_npz(folder_ / ("out_" + suffix), wanted);
    }
    return are_near(predictor_.run(inputs), wanted, tolerance);
  }

 private:
  std::filesystem::path new_folder(const std::string& name) const {
    std::filesystem::path folder = (kept_ != nullptr ? kept_ : scratch_.path()) / name;
    create_directories(folder);
    return folder;
  }

  OnnxModel round_trip(const Signature& signature, const NamedTensors& variables) const {
    write_onnx(folder_ / "model.onnx", signature, variables);
    return read_onnx(folder_ / "model.onnx");
  }

  const char* kept_ = std::getenv("TROUPE_KEEP_EXPORT");
  Scratch scratch_;
  std::filesystem::path folder_;
  OnnxModel model_;
  Predictor predictor_;
  int runs_ = 0;
};

/// A fixture for tests that build a graph, and compare it with the model that is written from it.
class WrittenGraph : public testing::Test {
 protected:
  Value input(const std::string& name, DType dtype, const Shape& shape) {
    return inputs_.emplace_back(NamedValue{name, graph.input(name, dtype, shape)}).value;
  }

  /// Writes the ops from the inputs so far to `outputs`, and checks the file on each of `runs`.
  OnnxModel expect_same_answers(const std::vector<Value>& outputs,
                                const std::vector<NamedTensors>& runs) {
    Signature signature{inputs_};
    for (const Value& value : outputs)
      signature.outputs.push_back({"y" + std::to_string(signature.outputs.size()), value});
    const Session session(runtime, graph);
    WrittenModel written(runtime, signature, session.variables().snapshot(graph.variables()),
                         testing::UnitTest::GetInstance()->current_test_info()->name());
    const Predictor original(runtime, session, signature);
    for (const NamedTensors& run : runs)
      EXPECT_TRUE(written.gives(run, original.run(run))) << "run " << &run - runs.data();
    return written.model();
  }

  Tensor drawn(const Shape& shape) { return random_tensor(random, {f32, shape}); }
  static Tensor whole(std::int64_t number) { return scalar(number); }

  Runtime runtime{{.threads = 1}};
  Graph graph;
  std::mt19937 random{4};

 private:
  std::vector<NamedValue> inputs_;
};

}  // namespace troupe::test
