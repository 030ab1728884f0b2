#include "actors/jobs/rl/gym_description.hpp"

#include <cmath>

#include "actors/jobs/rl/action_parts.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

class DescriptionReader {
 public:
  explicit DescriptionReader(std::string_view description) : rest_(description) {}

  rl::EnvironmentSpec read() {
    rl::EnvironmentSpec spec;
    if (const auto threshold = vector(f64, 1).item<double>(); !std::isnan(threshold))
      spec.reward_threshold = threshold;
    const DType dtype = count(1) != 0 ? u8 : f32;
    spec.observation = {dtype, shape()};
    const bool is_discrete = count(1) != 0;
    spec.actions = is_discrete ? rl::ActionSpace(rl::Discrete{1}) : rl::Box();
    auto parts = std::make_shared<ActionParts>();
    while (!rest_.empty()) {
      const ActionPart& added = parts->all.emplace_back(part());
      if (is_discrete) {
        extend(std::get<rl::Discrete>(spec.actions), added);
      } else {
        extend(std::get<rl::Box>(spec.actions), added);
      }
    }
    require(!parts->all.empty());
    spec.action_parts = std::move(parts);
    return spec;
  }

 private:
  static constexpr Index max_elements = Index{1} << 40U;

  static void require(bool holds) {
    if (!holds) fail(Errc::bad_format, "the adapter's first answer is not a description of spaces");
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

  ActionPart part() {
    constexpr std::array types{boolean, u8, i32, i64, f32, f64};
    ActionPart part{.name = std::string(bytes(count(max_elements)))};
    const DType dtype = types.at(count(std::ssize(types) - 1));
    part.type = {dtype, shape()};
    for (Tensor* numbers : {&part.low, &part.high, &part.origin})
      *numbers = vector(is_floating(dtype) ? f64 : i64, part.type.shape.size());
    return part;
  }

  static void extend(rl::Discrete& space, const ActionPart& part) {
    require(part.low.dtype() == i64);
    for (Index i = 0; i < part.low.size(); ++i) {
      Index span = 0;
      require(!__builtin_sub_overflow(part.high.values<Index>()[i], part.low.values<Index>()[i],
                                      &span));
      require(span >= 0 && span < max_elements / space.count);
      space.count *= span + 1;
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
  return DescriptionReader(description).read();
}

}  // namespace troupe::detail
