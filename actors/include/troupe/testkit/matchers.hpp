#pragma once

#include <gmock/gmock.h>

#include <concepts>
#include <exception>
#include <ostream>
#include <string>

#include <troupe/tensor.hpp>

namespace troupe {

// NOLINTBEGIN(readability-identifier-naming): GoogleTest's name.
void PrintTo(const Tensor& tensor, std::ostream* out);
void PrintTo(Errc code, std::ostream* out);
// NOLINTEND(readability-identifier-naming)

namespace detail {

struct FailsWith {
  using is_gtest_matcher = void;

  bool matches(const std::exception_ptr& error, std::ostream* out) const;

  // NOLINTBEGIN(readability-identifier-naming): GoogleTest's names.
  template <class Subject>
  bool MatchAndExplain(const Subject& subject, std::ostream* out) const {
    if constexpr (std::invocable<const Subject&>) {
      try {
        static_cast<void>(subject());
      } catch (...) {
        return matches(std::current_exception(), out);
      }
      return matches(nullptr, out);
    } else if constexpr (std::same_as<Subject, std::exception_ptr>) {
      return matches(subject, out);
    } else {
      if (out != nullptr && !subject.is_done()) *out << "which is not done, and ";
      return matches(subject.error(), out);
    }
  }
  void DescribeTo(std::ostream* out) const;
  void DescribeNegationTo(std::ostream* out) const;
  // NOLINTEND(readability-identifier-naming)

  Errc code;
  std::string fragment;
};

}  // namespace detail

namespace testkit {

/// An element may differ from the expected one by `absolute + relative * |expected|`. Integers and
/// infinities must match exactly.
struct Tolerance {
  double relative = 1e-5;
  double absolute = 1e-6;
  bool nan_matches_nan = true;
};

/// Matches a tensor that has the type of `expected`, and whose elements are within `tolerance`. A
/// mismatch reports the first index that differs, and how many elements differ.
testing::Matcher<const Tensor&> tensor_near(Tensor expected, Tolerance tolerance = {});
/// `tensor_near`, with no tolerance.
inline testing::Matcher<const Tensor&> tensor_eq(Tensor expected) {
  return tensor_near(std::move(expected), {0, 0});
}

/// Applies `tensor_near` to each tensor of a snapshot or a checkpoint, which must have exactly the
/// names in `expected`.
testing::Matcher<const NamedTensors&> tensors_near(const NamedTensors& expected,
                                                   Tolerance tolerance = {});
/// `tensors_near`, with no tolerance.
inline testing::Matcher<const NamedTensors&> tensors_eq(const NamedTensors& expected) {
  return tensors_near(expected, {0, 0});
}

/// Matches a failure whose `Error` has the code `code`, and has `fragment` in its text. The subject
/// may be an `Outcome`, a `std::exception_ptr`, or a function, which the matcher calls.
inline detail::FailsWith fails_with(Errc code, std::string fragment = {}) {
  return {code, std::move(fragment)};
}

}  // namespace testkit
}  // namespace troupe
