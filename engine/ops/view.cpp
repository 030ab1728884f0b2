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
  /// The same rule in symbols.
  using SymbolicRule = std::function<std::vector<Dim>(SymbolicOperands)>;

  View(std::string_view name, Attributes attributes, ShapeRule rule, SymbolicRule symbolic_rule,
       std::size_t size_operands = 0)
      : Builtin(name, std::move(attributes), {.data = 1, .sizes = size_operands}),
        rule_(std::move(rule)),
        symbolic_rule_(std::move(symbolic_rule)) {}

  HalfSupport half_support() const override { return HalfSupport::moved; }
  TensorType infer(const Operands& in) const final { return {in[0].dtype, rule_(in)}; }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape = symbolic_rule_(in);
    out[0].elements = in[0].elements;
  }
  bool is_view(const Operands& /*in*/, const TensorType& /*out*/) const final { return true; }
  Kernel prepare(const KernelSetup& /*setup*/) const final { return {}; }
  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    return reshape_like(backward.gradient, backward.in[0]);
  }

 private:
  ShapeRule rule_;
  SymbolicRule symbolic_rule_;
};

/// Gives its first operand unchanged. By default, it checks that this has the shape of the second
/// operand, if there is one.
struct Unchanged : View {
  explicit Unchanged(std::string_view name, Attributes attributes = {}, ShapeRule rule = same_shape,
                     std::size_t size_operands = 0)
      : View(
            name, std::move(attributes), std::move(rule),
            [](SymbolicOperands in) { return in[0].shape; }, size_operands) {}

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

/// Its condition is an operand that holds sizes, so it is checked when a plan is bound, and needs
/// no kernel.
struct Check final : Unchanged {
  Check(Errc code, std::string rule)
      : Unchanged(
            "check", {},
            [code, rule = std::move(rule)](const Operands& in) {
              if (const auto holds = in.sizes(1); holds && holds->front() == 0)
                fail(code, "{}", rule);
              return in[0].shape;
            },
            1) {}

  // A plan would replace a value whose elements it knows, and so drop the check.
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape = in[0].shape;
  }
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

/// `to` with its -1 replaced by the length that makes it hold the elements of `from`.
std::vector<Dim> reshaped(const Symbolic& from, std::vector<Dim> to) {
  Dim rest = 1;
  for (Dim& length : to) {
    // An expression that may turn out to be -1 says nothing about the axis.
    const bool is_length = length.is_never_negative() || std::ranges::count(from.shape, length) > 0;
    if (length != -1 && !is_length) length = Dim::unknown();
    if (length != -1) rest = rest * length;
  }
  std::ranges::replace(to, Dim(-1), exact_quotient(from.size(), rest).value_or(Dim::unknown()));
  return to;
}

}  // namespace

std::shared_ptr<const Op> identity_op() { return std::make_shared<const Identity>(); }
bool is_identity(const Op& op) { return dynamic_cast<const Identity*>(&op) != nullptr; }

Value reshape_like(const Arg& x, const Arg& like) {
  const auto rule = [](const Operands& in) {
    return in[1].shape.is_known() ? reshaped(in[0], in[1].shape) : in[1].shape;
  };
  return make<View>({x, like}, "reshape", Attributes(), rule,
                    [](SymbolicOperands in) { return in[1].shape; });
}

Value reshape_to(const Arg& x, const Arg& sizes) {
  const auto rule = [](const Operands& in) {
    in.require_rank(1, 1);
    if (const auto known = in.sizes(1)) return reshaped(in[0], Shape(*known));
    return Shape(Dims(in[1].shape[0], any_dim));
  };
  const auto symbolic_rule = [](SymbolicOperands in) {
    return reshaped(in[0], broadcast_elements(in[1], in[1].type().shape));
  };
  return make<View>({x, sizes}, "reshape_to", Attributes(), rule, symbolic_rule, 1);
}

Value require_same_shape(std::string_view op_name, const Arg& x, const Arg& like) {
  return make<Unchanged>({x, like}, op_name);
}

Value require_per_channel(std::string_view op_name, const Arg& x, const Arg& like, int channel) {
  if (x.shape().is_known() && x.shape() == Shape{like.shape()[channel]}) return x;
  return make<Unchanged>(
      {x, like}, op_name, Attributes{{"channel", channel}}, [channel](const Operands& in) {
        if (!in[0].shape.is_compatible({in[1].shape[channel]})) {
          fail(Errc::shape_mismatch, "{} does not have one element for each channel of {}", in[0],
               in[1]);
        }
        return in[0].shape;
      });
}

Value require_nonzero(const Arg& x, const Arg& condition, Errc code, std::string rule) {
  return make<Check>({x, condition}, code, std::move(rule));
}

bool is_reshape(const Op& op) { return dynamic_cast<const View*>(&op) != nullptr; }

bool changes_nothing(const Op& op) { return dynamic_cast<const Unchanged*>(&op) != nullptr; }

bool is_stop_gradient(const Op& op) { return dynamic_cast<const StopGradient*>(&op) != nullptr; }

}  // namespace detail

using namespace detail;

Value stop_gradient(const Arg& x) { return make<StopGradient>({x}); }

Value reshape(const Arg& x, const Shape& shape) {
  const auto symbolic_rule = [shape](SymbolicOperands in) {
    return reshaped(in[0], {shape.dims().begin(), shape.dims().end()});
  };
  return make<View>(
      {x}, "reshape", Attributes{{"shape", shape.dims()}},
      [shape](const Operands& in) { return reshaped(in[0], shape); }, symbolic_rule);
}

Value flatten(const Arg& x, int axis) {
  const int rank = x.rank();
  const int cut = axis == rank ? axis : axis_of("flatten", x, axis);
  const auto rule = [=](const Operands& in) {
    return Shape{sub_shape(in[0].shape, 0, cut).size(), sub_shape(in[0].shape, cut, rank).size()};
  };
  return make<View>({x}, "flatten", Attributes{{"axis", cut}}, rule, [=](SymbolicOperands in) {
    return std::vector{in[0].size(0, cut), in[0].size(cut, rank)};
  });
}

Value squeeze(const Arg& x, int axis) {
  const int at = axis_of("squeeze", x, axis);
  const auto rule = [=](const Operands& in) {
    if (!dims_agree(in[0].shape[at], 1))
      fail(Errc::shape_mismatch, "axis {} of {} does not have length 1", axis, in[0]);
    Lengths dims(in[0].shape);
    dims.erase(at);
    return Shape(dims);
  };
  return make<View>({x}, "squeeze", Attributes{{"axis", at}}, rule, [=](SymbolicOperands in) {
    std::vector<Dim> dims = in[0].shape;
    dims.erase(dims.begin() + at);
    return dims;
  });
}

Value unsqueeze(const Arg& x, int axis) {
  const auto rule = [axis](const Operands& in) {
    Lengths dims(in[0].shape);
    dims.insert(resolve_axis(axis, in[0].shape.rank() + 1), 1);
    return Shape(dims);
  };
  return make<View>({x}, "unsqueeze", Attributes{{"axis", axis}}, rule, [=](SymbolicOperands in) {
    std::vector<Dim> dims = in[0].shape;
    dims.insert(dims.begin() + resolve_axis(axis, in[0].rank() + 1), 1);
    return dims;
  });
}

}  // namespace troupe
