#pragma once

#include <cstdint>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

namespace troupe::bench {

/// The sizes of a classifier of square grey images.
struct Network {
  static constexpr std::int64_t classes = 10;

  /// A name that ends in `-odd` has sizes near the usual ones, which no kernel's tile divides.
  static Network of(std::string_view workload) {
    const bool is_odd = workload.ends_with("-odd");
    if (workload.starts_with("cnn"))
      return is_odd ? Network{100, 27, {32, 48}, {70}} : Network{64, 28, {32, 64}, {128}};
    if (is_odd) return {100, 28, {}, {300, 70}};
    if (workload.starts_with("serve")) return {workload == "serve" ? 1 : 64, 28, {}, {256, 128}};
    return {128, 28, {}, {256, 128}};
  }

  /// The multiply-adds for one sample, by the plain method. In training, the first layer needs
  /// no gradient of its input.
  double multiply_adds(bool is_training) const {
    std::vector<std::int64_t> layers;
    std::int64_t channels = 1;
    std::int64_t pixels = side;
    for (const std::int64_t count : filters) {
      layers.push_back(pixels * pixels * 9 * channels * count);
      channels = count;
      pixels /= 2;
    }
    std::int64_t inputs = pixels * pixels * channels;
    for (const std::int64_t width : widths) layers.push_back(std::exchange(inputs, width) * width);
    layers.push_back(inputs * classes);
    const std::int64_t forward = std::accumulate(layers.begin(), layers.end(), std::int64_t{0});
    return static_cast<double>(is_training ? (3 * forward) - layers[0] : forward);
  }

  std::int64_t batch;
  std::int64_t side;
  std::vector<std::int64_t> filters;  ///< Of 3x3 convolutions, each with a ReLU and a pooling.
  std::vector<std::int64_t> widths;   ///< Of dense layers with a ReLU.
};

}  // namespace troupe::bench
