#pragma once

#include <cstring>

#include "kernels/core/philox.hpp"
#include "kernels/device/elements/functions.hpp"

// Work in which an element depends on one element of each input.
namespace troupe::kernels::device {

template <Element T>
TROUPE_HOST_DEVICE void compute(const Fill& fill, const Arguments& arguments, Index i) {
  T value{};
  std::memcpy(static_cast<void*>(&value), &fill.bits, sizeof value);
  output<T>(arguments)[i] = value;
}

template <Element T>
TROUPE_HOST_DEVICE void compute(const Copy& copy, const Arguments& arguments, Index i) {
  const auto at = copy.walk.at(i);
  output<T>(arguments)[copy.to + at[1]] = input<T>(arguments, 0)[copy.from + at[0]];
}

template <Element T>
TROUPE_HOST_DEVICE void compute(const Convert& cast, const Arguments& arguments, Index i) {
  const T x = input<T>(arguments, 0)[i];
  visit_dtype(cast.to, [&]<class To>(To) { output<To>(arguments)[i] = convert<To>(x); });
}

template <Number T>
TROUPE_HOST_DEVICE void compute(const Map& map, const Arguments& arguments, Index i) {
  output<T>(arguments)[i] = apply(map.function, input<T>(arguments, 0)[i]);
}

template <Element T>
TROUPE_HOST_DEVICE void compute(const Zip& zip, const Arguments& arguments, Index i) {
  const auto at = zip.walk.at(i);
  const T a = input<T>(arguments, 0)[at[0]];
  T b = input<T>(arguments, 1)[at[1]];
  if constexpr (std::integral<T>) {
    if (zip.function == Binary::div ? b == T{0} : zip.function == Binary::pow && is_pole(a, b)) {
      refuse(arguments, 0);
      b = T{1};
    }
  }
  output<T>(arguments)[i] = apply(zip.function, a, b);
}

template <Element T>
constexpr bool holds(Comparison relation, T a, T b) {
  switch (relation) {
    case Comparison::less: return a < b;
    case Comparison::less_equal: return a <= b;
    case Comparison::equal: return a == b;
    case Comparison::not_equal: break;
  }
  return a != b;
}

template <Element T>
TROUPE_HOST_DEVICE void compute(const Compare& compare, const Arguments& arguments, Index i) {
  const auto at = compare.walk.at(i);
  output<bool>(arguments)[i] =
      holds(compare.relation, input<T>(arguments, 0)[at[0]], input<T>(arguments, 1)[at[1]]);
}

template <Element T>
TROUPE_HOST_DEVICE void compute(const Select& select, const Arguments& arguments, Index i) {
  const auto at = select.walk.at(i);
  output<T>(arguments)[i] = input<std::uint8_t>(arguments, 0)[at[0]] != 0
                                ? input<T>(arguments, 1)[at[1]]
                                : input<T>(arguments, 2)[at[2]];
}

template <std::floating_point T>
TROUPE_HOST_DEVICE void compute(const ApplyEpilogue& epilogue, const Arguments& arguments,
                                Index i) {
  using Kind = Epilogue::Kind;
  const Index column = i % epilogue.columns;
  T y = output<T>(arguments)[i];
  for (int post_op = 0; post_op < epilogue.count; ++post_op) {
    const T* operand = input<T>(arguments, post_op);
    switch (epilogue.post_ops[post_op]) {
      case Kind::relu: y = relu(y); break;
      case Kind::add_columns: y += operand[column]; break;
      case Kind::subtract_columns: y -= operand[column]; break;
      case Kind::multiply_columns: y *= operand[column]; break;
      case Kind::add: y += operand[i]; break;
      case Kind::relu_gate: y = relu_gate(y, operand[i]); break;
      case Kind::tanh_gate: y = tanh_gate(y, operand[i]); break;
    }
  }
  output<T>(arguments)[i] = epilogue.map ? apply(*epilogue.map, y) : y;
}

template <std::floating_point T>
TROUPE_HOST_DEVICE void compute(const Random& random, const Arguments& arguments, Index i) {
  const auto draw = static_cast<std::uint64_t>(*input<Index>(arguments, 0));
  const auto pair = random_pair<T>(random.distribution, {random.seed, draw}, i);
  output<T>(arguments)[2 * i] = pair[0];
  if ((2 * i) + 1 < random.size) output<T>(arguments)[(2 * i) + 1] = pair[1];
}

template <std::floating_point T>
TROUPE_HOST_DEVICE void compute(const ApplyOptimizer& update, const Arguments& /*arguments*/,
                                Index i) {
  using Kind = OptimizerStep::Kind;
  int which = 0;
  while (i >= update.parameters[which].end) ++which;
  const Index at = which == 0 ? i : i - update.parameters[which - 1].end;
  const OptimizerState& state = update.parameters[which].state;
  const OptimizerStep& step = update.step;
  const auto blend = [at](Transition transition, double decay, T term) {
    const T before = static_cast<const T*>(transition.before)[at];
    return static_cast<T*>(transition.after)[at] = (before * static_cast<T>(decay)) + term;
  };

  const T g = static_cast<const T*>(update.parameters[which].gradient)[at];
  T direction = g;
  if (state.first.after != nullptr) {
    const auto gain = static_cast<T>(step.kind == Kind::adam ? 1 - step.first_decay : 1);
    direction = blend(state.first, step.first_decay, gain * g);
  }
  if (step.kind == Kind::nesterov) direction = g + (static_cast<T>(step.first_decay) * direction);
  if (state.second.after != nullptr) {
    const T second =
        blend(state.second, step.second_decay, static_cast<T>(1 - step.second_decay) * g * g);
    direction /=
        (std::sqrt(second) * static_cast<T>(step.root_scale)) + static_cast<T>(step.epsilon);
  }
  blend(state.weights, step.weight_scale, -static_cast<T>(step.rate) * direction);
}

}  // namespace troupe::kernels::device
