#include "engine/ops/pairwise_coupling.hpp"

#include <cmath>
#include <numeric>

#include "engine/ops/builtin.hpp"

namespace troupe::detail {
namespace {

/// Finds the `p` that sums to 1 and minimises `p' Q p`, by descent along one class at a time.
/// `scratch` has room for `Q` and for two vectors.
void couple_row(const float* pairwise, Index classes, double* scratch, float* result) {
  const std::span q(scratch, classes * classes);
  const std::span p(q.data() + q.size(), classes);
  const std::span qp(p.data() + p.size(), classes);
  std::ranges::fill(q, 0);
  for (Index i = 0; i < classes; ++i) {
    for (Index j = i + 1; j < classes; ++j) {
      const double wins = std::clamp<double>(*pairwise++, 1e-7, 1 - 1e-7);
      q[(i * classes) + i] += (1 - wins) * (1 - wins);
      q[(j * classes) + j] += wins * wins;
      q[(i * classes) + j] = q[(j * classes) + i] = -wins * (1 - wins);
    }
  }
  const auto dot_with_p = [&](const double* x) {
    return std::inner_product(p.begin(), p.end(), x, 0.0);
  };
  std::ranges::fill(p, 1 / static_cast<double>(classes));
  const double tolerance = 0.005 / static_cast<double>(classes);
  for (int sweep = 0; sweep < 100; ++sweep) {
    for (Index i = 0; i < classes; ++i) qp[i] = dot_with_p(&q[i * classes]);
    // At the minimum, all elements of `Q p` are equal to it.
    const auto is_settled = [&, loss = dot_with_p(qp.data())](double x) {
      return std::abs(x - loss) < tolerance;
    };
    if (std::ranges::all_of(qp, is_settled)) break;
    for (Index i = 0; i < classes; ++i) {
      const double step = (dot_with_p(qp.data()) - qp[i]) / q[(i * classes) + i];
      p[i] += step;
      for (Index j = 0; j < classes; ++j) {
        qp[j] = (qp[j] + (step * q[(i * classes) + j])) / (1 + step);
        p[j] /= 1 + step;
      }
    }
  }
  std::ranges::transform(p, result, [](double x) { return static_cast<float>(x); });
}

class PairwiseCoupling final : public Builtin {
 public:
  explicit PairwiseCoupling(Index classes)
      : Builtin("pairwise_coupling", {{"classes", classes}}), classes_(classes) {}

  TensorType infer(const Operands& in) const override {
    if (in[0].dtype != f32) refuse_dtype(in[0]);
    in.require_rank(0, 2);
    if (!dims_agree(in[0].shape[1], classes_ * (classes_ - 1) / 2))
      fail(Errc::shape_mismatch, "{} lacks a column for each pair of {} classes", in[0], classes_);
    return {f32, {in[0].shape[0], classes_}};
  }

  int kept_axis(SymbolicOperands /*in*/, OperandAxis from) const override {
    return from.axis == 0 ? 0 : -1;
  }
  DeviceSupport device_support() const override { return DeviceSupport::none; }

  Kernel prepare(const KernelSetup& setup) const override {
    const auto couple = [classes = classes_, pairs = setup.in[0].shape[1]](const KernelCall& call,
                                                                           Range rows) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        couple_row(&call.input<float>(0)[row * pairs], classes,
                   static_cast<double*>(call.scratch()), &call.output<float>()[row * classes]);
      }
    };
    const double cost =
        15.0 * static_cast<double>(setup.out.shape.size()) * static_cast<double>(classes_);
    Kernel kernel = split(setup, setup.out.shape[0], cost, couple);
    kernel.scratch_bytes = classes_ * (classes_ + 2) * Index{sizeof(double)};
    return kernel;
  }

 private:
  Index classes_;
};

}  // namespace

Value couple_pairwise(const Arg& pairwise, Index classes) {
  return make<PairwiseCoupling>({pairwise}, classes);
}

}  // namespace troupe::detail
