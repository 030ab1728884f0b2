#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <random>
#include <vector>

#include <troupe/graph.hpp>

#include "tests/support/isas.hpp"

namespace troupe::test {

struct Tolerance {
  double relative = 1e-5;
  double absolute = 1e-6;
};

/// Compares within `tolerance`. The types, and the places of NaN and infinity, must match exactly.
testing::AssertionResult is_near(const Tensor& got, const Tensor& wanted, Tolerance tolerance = {});
/// Compares bit for bit.
testing::AssertionResult is_same(const Tensor& got, const Tensor& wanted);
testing::AssertionResult is_same(const NamedTensors& got, const NamedTensors& wanted);

std::vector<double> as_doubles(const Tensor& values);
/// `values`, converted as by `static_cast`.
Tensor from_doubles(const std::vector<double>& values, const TensorType& type);
Tensor random_tensor(std::mt19937& random, const TensorType& type, double low = -1,
                     double high = 1);

/// Computes `value` on the serial interpreter, with freshly initialised variables.
Tensor evaluate(const Value& value, const Feeds& feeds = {},
                kernels::Isa isa = kernels::widest_isa());

std::vector<DType> all_dtypes();

}  // namespace troupe::test
