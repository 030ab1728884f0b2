#include "actors/jobs/rl/gym_description.hpp"

#include <cmath>

#include "actors/jobs/rl/action_parts.hpp"
#include "engine/memory/ledger.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

class DescriptionReader {
 public:
  explicit DescriptionReader(std::string_view description) : rest_(description) {}

  rl::EnvironmentSpec spaces() {
    rl::EnvironmentSpec spec;
    if (const double threshold = number(); !std::isnan(threshold))
      spec.reward_threshold = threshold;
    spec.frames_per_second = number();
    observations(spec);
    actions(spec);
    return spec;
  }

  rl::InfoTotals infos() {
    rl::InfoTotals totals;
    while (!rest_.empty()) {
      rl::InfoTotal& total = totals[name()];
      total = {.sum = number(), .count = count(max_elements)};
    }
    return totals;
  }

  Tensor frame() {
    const TensorType pixels{u8, shape()};
    require(pixels.shape.rank() == 3 && pixels.shape[2] == 3);
    return copy_to_tensor(pixels, bytes(pixels.bytes()).data(), nullptr, {});
  }

 private:
  static constexpr Index max_elements = Index{1} << 40U;
  static constexpr Index max_parts = Index{1} << 16U;

  static void require(bool holds) {
    if (!holds)
      fail(Errc::bad_format, "the adapter's answer is not a description that troupe reads");
  }

  std::string_view bytes(Index size) {
    require(size <= std::ssize(rest_));
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  Tensor vector(DType dtype, Index size) {
    const TensorType type{dtype, {size}};
    return copy_to_tensor(type, bytes(type.bytes()).data(), nullptr, {});
  }

  Index count(Index most) {
    const auto number = vector(i64, 1).item<Index>();
    require(number >= 0 && number <= most);
    return number;
  }

  Shape shape() {
    Dims dims;
    Index elements = 1;
    for (const Index rank = count(64); std::ssize(dims) < rank;) {
      dims.push_back(count(max_elements / elements));
      elements *= std::max<Index>(dims.back(), 1);
    }
    return Shape(dims);
  }

  double number() { return vector(f64, 1).item<double>(); }
  bool flag() { return count(1) != 0; }
  std::string name() { return std::string(bytes(count(max_elements))); }

  TensorType type() {
    constexpr std::array types{boolean, u8, i32, i64, f32, f64};
    const DType dtype = types.at(count(std::ssize(types) - 1));
    return {dtype, shape()};
  }

  void observations(rl::EnvironmentSpec& spec) {
    const Index named = count(max_parts);
    if (named == 0) {
      spec.observation = type();
      return;
    }
    std::vector<rl::ObservationPart> parts;
    while (std::ssize(parts) < named) {
      rl::ObservationPart& part = parts.emplace_back(rl::ObservationPart{name(), type()});
      if (!flag()) continue;
      const Tensor pairs = vector(i64, 2 * part.type.shape.size());
      for (Index i = 0; i < pairs.size(); i += 2)
        part.categories.push_back({pairs.values<Index>()[i], pairs.values<Index>()[i + 1]});
    }
    spec.observation_parts = rl::ObservationParts(std::move(parts));
    spec.observation = spec.observation_parts.type();
  }

  void actions(rl::EnvironmentSpec& spec) {
    const bool is_joint = flag();
    rl::Mixed space;
    auto parts = std::make_shared<ActionParts>();
    while (!rest_.empty()) {
      ActionPart& part = parts->all.emplace_back(ActionPart{name(), type(), flag()});
      for (Tensor* numbers : {&part.low, &part.high, &part.origin})
        *numbers = vector(is_floating(part.type.dtype) ? f64 : i64, part.type.shape.size());
      if (part.is_discrete) {
        extend(space.discrete.counts, part, is_joint);
      } else {
        extend(space.continuous, part);
      }
    }
    require(!parts->all.empty());
    spec.action_parts = std::move(parts);
    const std::vector<Index>& counts = space.discrete.counts;
    if (counts.empty()) {
      spec.actions = space.continuous;
    } else if (!space.continuous.low.empty()) {
      spec.actions = space;
    } else if (counts.size() == 1) {
      spec.actions = rl::Discrete{counts[0]};
    } else {
      spec.actions = space.discrete;
    }
  }

  static void extend(std::vector<Index>& counts, const ActionPart& part, bool is_joint) {
    require(part.low.dtype() == i64);
    for (Index i = 0; i < part.low.size(); ++i) {
      if (!is_joint || counts.empty()) counts.push_back(1);
      Index span = 0;
      require(!__builtin_sub_overflow(part.high.values<Index>()[i], part.low.values<Index>()[i],
                                      &span));
      require(span >= 0 && span < max_elements / counts.back());
      counts.back() *= span + 1;
    }
  }

  void extend(rl::Box& space, const ActionPart& part) {
    for (std::vector<float>* bounds : {&space.low, &space.high}) {
      const Tensor numbers = vector(f32, part.low.size());
      std::ranges::copy(numbers.values<float>(), std::back_inserter(*bounds));
    }
  }

  std::string_view rest_;
};

}  // namespace

rl::EnvironmentSpec spaces_described_by(std::string_view description) {
  return DescriptionReader(description).spaces();
}

rl::InfoTotals infos_described_by(std::string_view description) {
  return DescriptionReader(description).infos();
}

Tensor frame_described_by(std::string_view description) {
  return DescriptionReader(description).frame();
}

}  // namespace troupe::detail
