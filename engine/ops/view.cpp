#include "engine/ops/view.hpp"

#include <troupe/autodiff.hpp>

#include "engine/ops/builtin.hpp"

namespace troupe {
namespace detail {
namespace {

/// The same bytes under another shape. The planner turns it into no step at all.
class View : public Builtin {
 public:
  using ShapeRule = std::function<Shape(const Operands&)>;

  View(std::string_view name, Attributes attributes, ShapeRule rule)
      : Builtin(name, std::move(attributes), 1), rule_(std::move(rule)) {}

  TensorType infer(const Operands& in) const final { return {in[0].dtype, rule_(in)}; }
  bool is_view(const Operands& /*in*/, const TensorType& /*out*/) const final { return true; }
  Kernel prepare(const KernelSetup& /*setup*/) const final { return {}; }
  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    return reshape_like(backward.gradient, backward.in[0]);
  }

 private:
  ShapeRule rule_;
};

/// Gives its first operand unchanged. By default, it checks that this has the shape of the second
/// operand, if there is one.
struct Unchanged : View {
  explicit Unchanged(std::string_view name) : View(name, {}, same_shape) {}
  using View::View;

  static Shape same_shape(const Operands& in) {
    if (in.size() == 2 && !in[0].shape.is_compatible(in[1].shape))
      fail(Errc::shape_mismatch, "{} and {} must have the same shape", in[1], in[0]);
    return in[0].shape;
  }
};

struct Identity final : Unchanged {
  Identity() : Unchanged("identity") {}
  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    return backward.gradient;
  }
};

struct StopGradient final : Unchanged {
  StopGradient() : Unchanged("stop_gradient") {}
};

Shape reshaped(const TensorType& from, const Shape& to) {
  const auto open = std::ranges::count(to.dims(), any_dim);
  if (open > 1) fail(Errc::invalid_argument, "{} leaves more than one dimension open", to);
  const Index size = from.shape.size();
  if (size == any_dim) return to;
  Shape result = to;
  if (open == 1) {
    const auto axis = static_cast<int>(std::ranges::find(to.dims(), any_dim) - to.dims().begin());
    const Index rest = with_dim(to, axis, 1).size();
    if (rest > 0) result = with_dim(to, axis, size / rest);
  }
  if (result.size() != size) {
    fail(Errc::shape_mismatch, "the {} elements of {} do not fill {}", size, from, to);
  }
  return result;
}

}  // namespace

std::shared_ptr<const Op> identity_op() { return std::make_shared<const Identity>(); }
bool is_identity(const Op& op) { return dynamic_cast<const Identity*>(&op) != nullptr; }

Value reshape_like(const Arg& x, const Arg& like) {
  return make<View>({x, like}, "reshape", Attributes(), [](const Operands& in) {
    return in[1].shape.is_known() ? reshaped(in[0], in[1].shape) : in[1].shape;
  });
}

Value require_same_shape(std::string_view op_name, const Arg& x, const Arg& like) {
  return make<Unchanged>({x, like}, op_name);
}

Value require_per_channel(std::string_view op_name, const Arg& x, const Arg& like, int channel) {
  if (x.shape().is_known() && x.shape() == Shape{like.shape()[channel]}) return x;
  return make<Unchanged>(
      {x, like}, op_name, make_attributes(channel), [channel](const Operands& in) {
        if (!in[0].shape.is_compatible({in[1].shape[channel]})) {
          fail(Errc::shape_mismatch, "{} does not have one element for each channel of {}", in[0],
               in[1]);
        }
        return in[0].shape;
      });
}

bool changes_nothing(const Op& op) { return dynamic_cast<const Unchanged*>(&op) != nullptr; }

bool is_stop_gradient(const Op& op) { return dynamic_cast<const StopGradient*>(&op) != nullptr; }

}  // namespace detail

using namespace detail;

Value stop_gradient(const Arg& x) { return make<StopGradient>({x}); }

Value reshape(const Arg& x, const Shape& shape) {
  return make<View>({x}, "reshape", make_attributes(shape.dims()),
                    [shape](const Operands& in) { return reshaped(in[0], shape); });
}

Value flatten(const Arg& x, int axis) {
  return make<View>({x}, "flatten", make_attributes(axis), [axis](const Operands& in) {
    const Shape& shape = in[0].shape;
    const int cut = axis == shape.rank() ? axis : resolve_axis(axis, shape.rank());
    return Shape{sub_shape(shape, 0, cut).size(), sub_shape(shape, cut, shape.rank()).size()};
  });
}

Value squeeze(const Arg& x, int axis) {
  return make<View>({x}, "squeeze", make_attributes(axis), [axis](const Operands& in) {
    if (!dims_agree(in[0].shape[axis], 1)) {
      fail(Errc::shape_mismatch, "axis {} of {} does not have length 1", axis, in[0]);
    }
    Dims dims = dims_of(in[0].shape);
    dims.erase(dims.begin() + resolve_axis(axis, in[0].shape.rank()));
    return Shape(dims);
  });
}

Value unsqueeze(const Arg& x, int axis) {
  return make<View>({x}, "unsqueeze", make_attributes(axis), [axis](const Operands& in) {
    Dims dims = dims_of(in[0].shape);
    dims.insert(dims.begin() + resolve_axis(axis, in[0].shape.rank() + 1), 1);
    return Shape(dims);
  });
}

}  // namespace troupe
