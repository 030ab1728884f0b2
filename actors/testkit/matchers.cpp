#include <troupe/testkit/matchers.hpp>

#include <algorithm>
#include <cmath>

#include "actors/testkit/elements.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe {
namespace {

using testkit::Tolerance;

template <class T>
bool is_close(T got, T expected, const Tolerance& tolerance) {
  if constexpr (is_floating(dtype_of<T>)) {
    if (std::isnan(expected)) return tolerance.nan_matches_nan && std::isnan(got);
    if (std::isfinite(expected) && std::isfinite(got)) {
      const double wanted = expected;
      return std::abs(got - wanted) <= tolerance.absolute + (tolerance.relative * std::abs(wanted));
    }
  }
  return got == expected;
}

/// Describes how `got` differs from `expected`. The text is empty if they match.
std::string difference(const Tensor& got, const Tensor& expected, const Tolerance& tolerance) {
  if (!got) return "which is null";
  if (got.type() != expected.type())
    return fmt::format("which is {}, not {}", got.type(), expected.type());
  return visit_dtype(got.dtype(), [&]<class T>(T) -> std::string {
    const std::span<const T> a = got.values<T>();
    const std::span<const T> b = expected.values<T>();
    std::size_t first = 0;
    std::size_t count = 0;
    for (std::size_t i = 0; i < a.size(); ++i) {
      if (!is_close(a[i], b[i], tolerance) && count++ == 0) first = i;
    }
    if (count == 0) return "";
    return fmt::format("whose element {} is {}, not {} ({} of {} differ)",
                       detail::index_text(got.shape(), static_cast<std::int64_t>(first)), a[first],
                       b[first], count, a.size());
  });
}

std::string difference(const NamedTensors& got, const NamedTensors& expected,
                       const Tolerance& tolerance) {
  for (const auto& [name, tensor] : got) {
    if (!expected.contains(name)) return fmt::format("which also has \"{}\"", name);
  }
  for (const auto& [name, tensor] : expected) {
    const auto found = got.find(name);
    if (found == got.end()) return fmt::format("which lacks \"{}\"", name);
    if (const std::string why = difference(found->second, tensor, tolerance); !why.empty())
      return fmt::format("with \"{}\", {}", name, why);
  }
  return "";
}

template <class T>
class Near final : public testing::MatcherInterface<const T&> {
 public:
  Near(T expected, Tolerance tolerance) : expected_(std::move(expected)), tolerance_(tolerance) {}

  bool MatchAndExplain(const T& got, testing::MatchResultListener* listener) const override {
    const std::string why = difference(got, expected_, tolerance_);
    *listener << why;
    return why.empty();
  }

  void DescribeTo(std::ostream* out) const override {
    *out << "is " << testing::PrintToString(expected_);
    if (tolerance_.relative > 0 || tolerance_.absolute > 0)
      *out << ", within " << tolerance_.absolute << " and " << tolerance_.relative
           << " of its size";
  }

 private:
  T expected_;
  Tolerance tolerance_;
};

}  // namespace

void PrintTo(const Tensor& tensor, std::ostream* out) {
  constexpr std::int64_t most = 12;
  if (!tensor) {
    *out << "null";
    return;
  }
  *out << to_string(tensor.type()) << " {";
  visit_dtype(tensor.dtype(), [&]<class T>(T) {
    const char* separator = "";
    for (const T value : tensor.values<T>().first(std::min(most, tensor.size())))
      *out << std::exchange(separator, ", ") << fmt::format("{}", value);
  });
  *out << (tensor.size() > most ? ", ...}" : "}");
}

void PrintTo(Errc code, std::ostream* out) { *out << to_string(code); }

bool detail::FailsWith::matches(const std::exception_ptr& error, std::ostream* out) const {
  std::string why = "which has no error";
  bool is_match = false;
  try {
    if (error) std::rethrow_exception(error);
  } catch (const Error& ours) {
    why = fmt::format("whose error is {}", ours.what());
    is_match =
        ours.code() == code && std::string_view(ours.what()).find(fragment) != std::string::npos;
  } catch (...) {
    why = "whose exception is no troupe::Error: " + Error::blame({}, error).message();
  }
  if (out != nullptr) *out << why;
  return is_match;
}

void detail::FailsWith::DescribeTo(std::ostream* out) const {
  *out << "fails with " << to_string(code);
  if (!fragment.empty()) *out << " and the words " << testing::PrintToString(fragment);
}

void detail::FailsWith::DescribeNegationTo(std::ostream* out) const {
  *out << "never ";
  DescribeTo(out);
}

testing::Matcher<const Tensor&> testkit::tensor_near(Tensor expected, Tolerance tolerance) {
  if (!expected) detail::fail(Errc::invalid_argument, "the expected tensor is null");
  return testing::MakeMatcher(new Near(std::move(expected), tolerance));
}

testing::Matcher<const NamedTensors&> testkit::tensors_near(const NamedTensors& expected,
                                                            Tolerance tolerance) {
  return testing::MakeMatcher(new Near(expected, tolerance));
}

}  // namespace troupe
