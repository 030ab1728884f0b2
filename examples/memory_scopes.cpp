// AdaDelta, written imperatively. Each step releases all but its state, so memory stays constant,
// even though this program hoards a handle from every step.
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

  Promises promises;
  std::vector<Array> hoard;
  float loss = 0;
  for (int step = 1; step <= 200; ++step) {
    {
      const Tape tape;
      const Array weights = tape.watch(state.weights);
      const Array total = sum(square(weights - 3));
      hoard.emplace_back(gradients(total, {weights})[0]);
      loss = total.read().item<float>() / static_cast<float>(type.shape.size());
    }
    state.step(hoard.back());
    // The update is still in flight, and keeps what it needs.
    scope.release_all_except({state.weights, state.mean_square_gradient, state.mean_square_change});
    if (step % 40 != 0) continue;

    scope.settle();
    std::cout << "step " << step << ": loss " << loss << ", " << scope.live_bytes()
              << " bytes live, " << scope.peak_bytes() << " at the peak\n";
    promises.check(scope.live_bytes() == 3 * type.bytes(), "only the state is live");
  }
  for (const LiveTensor& live : scope.tensors())
    std::cout << to_string(live.type) << " from " << live.origin << '\n';
  try {
    hoard[0].read();
    promises.check(false, "a released array cannot be read");
  } catch (const Error& error) {
    std::cout << error.what() << '\n';
  }
  promises.check(loss < 0.01F, "the loss falls");
  return promises.exit_status();
}
