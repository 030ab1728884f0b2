#include <troupe/testkit/gradient_check.hpp>

#include <cmath>

#include <troupe/autodiff.hpp>
#include <troupe/session.hpp>

#include "actors/testkit/elements.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::testkit {
namespace {

using detail::fail;
using detail::index_text;

constexpr std::int64_t most_pairs = std::int64_t{1} << 22U;
// The incoming gradient that the check uses. It is not 1, so that the check catches a gradient rule
// that ignores the incoming gradient or its sign.
constexpr double probe_weight = -2;

double element_of(const Tensor& tensor, std::int64_t position) {
  return tensor.dtype() == f32 ? tensor.values<float>()[position]
                               : tensor.values<double>()[position];
}

Tensor with_element(const Tensor& tensor, std::int64_t position, double value) {
  return visit_dtype(tensor.dtype(), [&]<class T>(T) {
    return Tensor::generate<T>(tensor.shape(), [&](std::span<T> out) {
      std::ranges::copy(tensor.values<T>(), out.begin());
      out[position] = static_cast<T>(value);
    });
  });
}

class GradientCheck {
 public:
  GradientCheck(const std::function<Value(const std::vector<Value>&)>& function,
                const std::vector<Tensor>& inputs) {
    std::vector<Value> values;
    for (const Tensor& input : inputs) {
      values.push_back(
          graph_.input(fmt::format("input{}", values.size()), input.dtype(), input.shape()));
      point_.push_back({values.back(), input});
    }
    result_ = function(values);
    type_ = session_.run(point_, result_).type();
    std::int64_t elements = 0;
    for (const Tensor& input : inputs) elements += is_floating(input.dtype()) ? input.size() : 0;
    if (!is_floating(type_.dtype) || elements == 0 || type_.shape.size() == 0)
      fail(Errc::invalid_argument,
           "it takes floating-point elements in an input, and in the result");
    if (is_half(type_.dtype) || std::ranges::any_of(inputs, is_half, &Tensor::dtype))
      fail(Errc::invalid_argument, "16 bits are too few for finite differences. Check it in f32");
    if (elements > most_pairs / type_.shape.size())
      fail(Errc::invalid_argument, "{} elements of inputs and a result of {} make over {} pairs",
           elements, type_, most_pairs);
    weights_ = graph_.input("weights", type_.dtype, type_.shape);
  }

  testing::AssertionResult run(const GradientCheckOptions& options) const {
    const bool is_single = type_.dtype == f32 || std::ranges::any_of(point_, [](const Feed& feed) {
                             return feed.tensor.dtype() == f32;
                           });
    const double step = options.step.value_or(is_single ? 1e-2 : 1e-6);
    const double tolerance = options.tolerance.value_or(is_single ? 5e-3 : 1e-6);
    for (std::size_t input = 0; input < point_.size(); ++input) {
      if (!is_floating(point_[input].tensor.dtype())) continue;
      if (const std::string why = compare(input, step, tolerance); !why.empty())
        return testing::AssertionFailure() << why;
    }
    return testing::AssertionSuccess();
  }

 private:
  /// Returns the rows of the Jacobian for input number `input`, times `probe_weight`. There is one
  /// row for each element of the result.
  std::vector<Tensor> backward(std::size_t input) const {
    const Value gradient = gradients(result_, {point_[input].value}, weights_)[0];
    const Tensor zeros = Tensor::full(type_, 0);
    Feeds feeds = point_;
    feeds.push_back({weights_, zeros});
    std::vector<Tensor> rows;
    for (std::int64_t i = 0; i < zeros.size(); ++i) {
      feeds.back().tensor = with_element(zeros, i, probe_weight);
      rows.push_back(session_.run(feeds, gradient));
    }
    return rows;
  }

  std::string compare(std::size_t input, double step, double tolerance) const {
    const Tensor& at = point_[input].tensor;
    const std::vector<Tensor> rows = backward(input);
    Feeds feeds = point_;
    for (std::int64_t j = 0; j < at.size(); ++j) {
      const double x = element_of(at, j);
      const Tensor left = with_element(at, j, x - (step * std::max(1.0, std::abs(x))));
      const Tensor right = with_element(at, j, x + (step * std::max(1.0, std::abs(x))));
      feeds[input].tensor = left;
      const Tensor below = session_.run(feeds, result_);
      feeds[input].tensor = right;
      const Tensor above = session_.run(feeds, result_);
      for (std::int64_t i = 0; i < above.size(); ++i) {
        const double measured = (element_of(above, i) - element_of(below, i)) /
                                (element_of(right, j) - element_of(left, j));
        const double claimed = element_of(rows[i], j) / probe_weight;
        if (std::isfinite(measured) &&
            std::abs(claimed - measured) <= tolerance * std::max(1.0, std::abs(measured)))
          continue;
        return fmt::format(
            "the derivative of the result at {} by input {} at {} is {:.6g} by its gradient, but "
            "{:.6g} by differences",
            index_text(type_.shape, i), input, index_text(at.shape(), j), claimed, measured);
      }
    }
    return "";
  }

  Runtime runtime_{{.threads = 1}};
  Graph graph_;
  Session session_{runtime_, graph_};
  Feeds point_;
  Value result_;
  Value weights_;
  TensorType type_;
};

}  // namespace

testing::AssertionResult gradients_match(
    const std::function<Value(const std::vector<Value>&)>& function,
    const std::vector<Tensor>& inputs, const GradientCheckOptions& options) {
  try {
    return GradientCheck(function, inputs).run(options);
  } catch (const Error& error) {
    return testing::AssertionFailure() << "the gradients cannot be checked: " << error.what();
  }
}

}  // namespace troupe::testkit
