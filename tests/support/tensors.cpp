#include "tests/support/tensors.hpp"

#include <cmath>

#include "engine/plan/interpreter.hpp"

namespace troupe::test {
namespace {

testing::AssertionResult type_differs(const Tensor& got, const Tensor& wanted) {
  return testing::AssertionFailure()
         << "it is " << to_string(got.type()) << ", not " << to_string(wanted.type());
}

}  // namespace

testing::AssertionResult is_near(const Tensor& got, const Tensor& wanted, Tolerance tolerance) {
  if (got.type() != wanted.type()) return type_differs(got, wanted);
  if (!is_floating(got.dtype())) tolerance = {0, 0};
  const std::vector<double> a = as_doubles(got);
  const std::vector<double> b = as_doubles(wanted);
  for (std::size_t i = 0; i < a.size(); ++i) {
    const bool near =
        std::isfinite(b[i])
            ? std::abs(a[i] - b[i]) <= tolerance.absolute + (tolerance.relative * std::abs(b[i]))
            : a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]));
    if (!near)
      return testing::AssertionFailure() << "element " << i << " is " << a[i] << ", not " << b[i];
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult is_same(const Tensor& got, const Tensor& wanted) {
  if (got.type() != wanted.type()) return type_differs(got, wanted);
  if (std::ranges::equal(got.bytes(), wanted.bytes())) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "the bits differ: " << is_near(got, wanted, {0, 0}).message();
}

testing::AssertionResult is_same(const NamedTensors& got, const NamedTensors& wanted) {
  if (!std::ranges::equal(std::views::keys(got), std::views::keys(wanted))) {
    return testing::AssertionFailure() << "the names differ";
  }
  for (const auto& [name, value] : got) {
    if (testing::AssertionResult same = is_same(value, wanted.at(name)); !same)
      return same << " in " << name;
  }
  return testing::AssertionSuccess();
}

std::vector<double> as_doubles(const Tensor& values) {
  return visit_dtype(values.dtype(), [&]<class T>(T) {
    return std::vector<double>(values.values<T>().begin(), values.values<T>().end());
  });
}

Tensor from_doubles(const std::vector<double>& values, const TensorType& type) {
  return visit_dtype(type.dtype, [&]<class T>(T) {
    return Tensor::generate<T>(type.shape, [&](auto out) {
      for (std::size_t i = 0; i < out.size(); ++i) out[i] = static_cast<T>(values.at(i));
    });
  });
}

Tensor random_tensor(std::mt19937& random, const TensorType& type, double low, double high) {
  std::vector<double> values(type.shape.size());
  for (double& value : values) value = std::uniform_real_distribution(low, high)(random);
  return from_doubles(values, type);
}

std::vector<DType> all_dtypes() {
  std::vector<DType> all(dtype_table.size());
  std::ranges::transform(dtype_table, all.begin(), &DTypeTraits::dtype);
  return all;
}

Tensor evaluate(const Value& value, const Feeds& feeds, kernels::Isa isa) {
  detail::VariableTable variables;
  return detail::interpret(feeds, {value}, variables, {.isa = isa})[0];
}

}  // namespace troupe::test
