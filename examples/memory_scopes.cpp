// AdaDelta, written with arrays. Each step releases every array except the optimizer's state, so
// memory stays constant even though the program keeps a handle to every step's gradient.
#include <troupe/troupe.hpp>

#include "evidence.hpp"

using namespace troupe;

struct AdaDelta {
  Array weights;
  Array mean_square_gradient;
  Array mean_square_change;

  void step(const Array& gradient) {
    constexpr double decay = 0.9;
    constexpr double epsilon = 1e-4;
    mean_square_gradient = (decay * mean_square_gradient) + ((1 - decay) * square(gradient));
    const Array change =
        gradient * sqrt(mean_square_change + epsilon) / sqrt(mean_square_gradient + epsilon);
    mean_square_change = (decay * mean_square_change) + ((1 - decay) * square(change));
    weights = weights - change;
  }
};

int main() {
  const TensorType type{f32, {128, 128}};
  Runtime runtime;
  const MemoryScope scope =
      runtime.memory().nest({.name = "adadelta", .max_bytes = 32 * type.bytes()});
  const auto zeros = [&] { return scope.array(Tensor::full(type, 0)); };
  AdaDelta state{zeros(), zeros(), zeros()};

  Checks checks;
  std::vector<Array> kept_gradients;
  float loss = 0;
  for (int step = 1; step <= 200; ++step) {
    {
      const Tape tape;
      const Array weights = tape.watch(state.weights);
      const Array total = sum(square(weights - 3));
      kept_gradients.emplace_back(gradients(total, {weights})[0]);
      loss = total.read().item<float>() / static_cast<float>(type.shape.size());
    }
    state.step(kept_gradients.back());
    // The update may still be computing. That is safe, because an op keeps its operands alive.
    scope.release_all_except({state.weights, state.mean_square_gradient, state.mean_square_change});
    if (step % 40 != 0) continue;

    scope.settle();
    std::cout << "step " << step << ": loss " << loss << ", " << scope.live_bytes()
              << " bytes live, " << scope.peak_bytes() << " at the peak\n";
    checks.expect(scope.live_bytes() == 3 * type.bytes(), "only the state is live");
  }
  for (const LiveTensor& live : scope.tensors())
    std::cout << to_string(live.type) << " from " << live.origin << '\n';
  try {
    kept_gradients[0].read();
    checks.expect(false, "a released array cannot be read");
  } catch (const Error& error) {
    std::cout << error.what() << '\n';
  }
  checks.expect(loss < 0.01F, "the loss falls");
  return checks.exit_status();
}
