#include "engine/ops/strided.hpp"

#include <algorithm>

#include "engine/ops/internal.hpp"
#include "engine/ops/size.hpp"
#include "engine/tensor/storage.hpp"
#include "kernels/core/made_once.hpp"
#include "kernels/cpu/indexing.hpp"

namespace troupe {
namespace detail {

using CopyWalk = kernels::Walk<2>;

Kernel Extraction::prepare(const KernelSetup& setup) const {
  const Placement from = source(setup);
  const Shape& shape = setup.out.shape;
  const CopyWalk walk(shape.dims(), {from.strides, strides(shape)});
  const DType dtype = setup.out.dtype;
  const Index first = from.offset * size_of(dtype);
  const auto copy = [=](const KernelCall& call, Range range) {
    kernels::copy_strided(dtype, walk, advance(call.input_data(0), first), call.output_data(),
                          range);
  };
  const double cost = memory_cost(setup.out.bytes()) * (std::abs(walk.step(0)) <= 1 ? 2 : 6);
  return split(setup, shape.size(), cost, copy, element_grain);
}

void Extraction::lower(const KernelSetup& setup, Lowering& lowering) const {
  const Placement from = source(setup);
  const Shape& shape = setup.out.shape;
  lowering.add_elementwise(
      device::Copy{{shape.dims(), {from.strides, strides(shape)}}, from.offset}, 1);
}

Kernel Insertion::prepare(const KernelSetup& setup) const {
  const Placement to = target(setup);
  const Shape& part = setup.in[0].shape;
  const Shape& whole = setup.out.shape;
  const DType dtype = setup.out.dtype;
  const CopyWalk fill(whole.dims(), {kernels::Strides{}, strides(whole)});
  const CopyWalk place(part.dims(), {strides(part), to.strides});
  const Index first = part.size() > 0 ? to.offset * size_of(dtype) : 0;
  const bool is_in_order = std::ranges::none_of(to.strides, [](Index step) { return step < 0; });
  const auto compute = [=, bits = element_bits(dtype, background()), all = whole.size(),
                        some = part.size()](const KernelCall& call, Range range) {
    // How many of the part's elements lie before that element of the result.
    const auto placed_before = [&](Index element) {
      if (element == 0 || element == all) return element == 0 ? 0 : some;
      Range candidates{0, some};
      while (candidates.size() > 0) {
        const Index middle = candidates.begin + (candidates.size() / 2);
        const bool is_before = to.offset + place.at(middle)[1] < element;
        candidates =
            is_before ? Range{middle + 1, candidates.end} : Range{candidates.begin, middle};
      }
      return candidates.begin;
    };
    kernels::copy_strided(dtype, fill, &bits, call.output_data(), range);
    kernels::copy_strided(dtype, place, call.input_data(0), advance(call.output_data(), first),
                          {placed_before(range.begin), placed_before(range.end)});
  };
  // A part that is placed backward cannot be divided in this way, so it gets a single piece.
  return split(setup, whole.size(), 3 * memory_cost(setup.out.bytes()), compute,
               is_in_order ? element_grain : whole.size());
}

void Insertion::lower(const KernelSetup& setup, Lowering& lowering) const {
  lowering.add_elementwise(device::Fill{element_bits(setup.out.dtype, background())}, 0);
  lower_placement(setup, lowering, 0, target(setup));
}

void lower_placement(const KernelSetup& setup, Lowering& lowering, std::size_t operand,
                     const Placement& target) {
  const Shape& part = setup.in[operand].shape;
  const device::Copy copy{{part.dims(), {strides(part), target.strides}}, 0, target.offset};
  lowering.add({setup.out.dtype, part.size(), copy}, {Lowering::operand(operand)});
}

namespace {

Shape permuted(const Shape& shape, const std::vector<int>& order) {
  Lengths dims;
  for (const int axis : order) dims.push_back(shape[axis]);
  return Shape(dims);
}

kernels::Strides permuted_strides(const Shape& shape, const std::vector<int>& order) {
  const kernels::Strides from = strides(shape);
  kernels::Strides result{};
  for (std::size_t i = 0; i < order.size(); ++i) result[i] = from[order[i]];
  return result;
}

class Transpose final : public Extraction {
 public:
  explicit Transpose(std::vector<int> order)
      : Extraction("transpose", {{"order", order}}), order_(std::move(order)) {}

  TensorType infer(const Operands& in) const override {
    const auto is_repeated = [&](int axis) { return std::ranges::count(order_, axis) > 1; };
    if (std::ssize(order_) != in[0].shape.rank() || std::ranges::any_of(order_, is_repeated)) {
      fail(Errc::invalid_argument, "the order must name each axis of {} once", in[0]);
    }
    return {in[0].dtype, permuted(in[0].shape, order_)};
  }

  int kept_axis(SymbolicOperands /*in*/, OperandAxis from) const override {
    return static_cast<int>(std::ranges::find(order_, from.axis) - order_.begin());
  }

  bool is_view(const Operands& in, const TensorType& /*out*/) const override {
    int last = -1;
    for (const int axis : order_) {
      if (in[0].shape[axis] != 1 && axis < std::exchange(last, axis)) return false;
    }
    return true;
  }

  Placement source(const KernelSetup& setup) const override {
    return {permuted_strides(setup.in[0].shape, order_)};
  }

  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    std::vector<int> inverse(order_.size());
    for (int i = 0; i < std::ssize(order_); ++i) inverse[order_[i]] = i;
    return transpose(backward.gradient, inverse);
  }

 private:
  std::vector<int> order_;
};

/// Repeats its first operand to fill the result. A subclass says what shape that has.
struct Repetition : Extraction {
  using Extraction::Extraction;

  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    if (const TensorType type = out[0].type(); in[0].elements && has_followed_elements(type))
      out[0].elements = broadcast_elements(in[0], type.shape);
  }

  bool is_view(const Operands& in, const TensorType& out) const override {
    return in[0].shape.size() == out.shape.size();
  }

  Placement source(const KernelSetup& setup) const override {
    return {broadcast_strides(setup.in[0].shape, setup.out.shape.rank())};
  }

  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    return sum_like(backward.gradient, backward.in[0]);
  }
};

/// Broadcasts to a given shape, or to the shape of a second operand if there is one.
class Broadcast final : public Repetition {
 public:
  explicit Broadcast(const Shape& shape = {})
      : Repetition("broadcast_to", {{"shape", shape.dims()}}, {.data = 1}), shape_(shape) {}

  TensorType infer(const Operands& in) const override {
    const Shape& from = in[0].shape;
    const Shape& to = in.size() == 2 ? in[1].shape : shape_;
    bool fits = from.rank() <= to.rank() && (in.size() == 2 || to.is_known());
    for (int back = 1; fits && back <= from.rank(); ++back) {
      fits = from[-back] == 1 || dims_agree(from[-back], to[-back]);
    }
    if (!fits) fail(Errc::shape_mismatch, "{} cannot be broadcast to {}", in[0], to);
    return {in[0].dtype, to};
  }

  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    return in.size() == 2 ? broadcast_axis(in, from) : -1;
  }

  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    if (in.size() == 2) out[0].shape = in[1].shape;
    Repetition::infer_symbols(in, out);
  }

 private:
  Shape shape_;
};

/// Broadcasts its first operand together with the shape that its second operand holds.
struct Expand final : Repetition {
  Expand() : Repetition("expand", {}, {.data = 1, .sizes = 1}) {}

  TensorType infer(const Operands& in) const override {
    const auto sizes = in.sizes(1);
    if (sizes && std::ranges::any_of(*sizes, [](Index size) { return size < 0; }))
      fail(Errc::shape_mismatch, "a length is negative");
    const Shape to = sizes ? Shape(*sizes) : Shape(Dims(in[1].shape[0], any_dim));
    return {in[0].dtype, broadcast(in[0].shape, to)};
  }

  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    const auto count = static_cast<int>(in[1].shape[0].number());
    return from.operand == 0 ? from.axis + std::max(0, count - in[0].rank()) : -1;
  }

  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    const std::vector<Dim> sizes = broadcast_elements(in[1], in[1].type().shape);
    for (int back = 1; back <= std::ssize(sizes); ++back) {
      const Dim own = back <= in[0].rank() ? in[0].shape[in[0].rank() - back] : 1;
      const Dim& size = sizes[sizes.size() - back];
      out[0].shape[out[0].rank() - back] =
          size.is_number() && size.number() < 0 ? Dim::unknown() : broadcast(own, size);
    }
    Repetition::infer_symbols(in, out);
  }
};

struct Copy final : Extraction {
  Copy() : Extraction("copy", {}, {.data = 1}) {}

  TensorType infer(const Operands& in) const override { return in[0]; }
  Placement source(const KernelSetup& setup) const override { return {strides(setup.out.shape)}; }
};

}  // namespace

bool is_broadcast(const Op& op) { return dynamic_cast<const Repetition*>(&op) != nullptr; }

const Builtin& copy_op() {
  return kernels::made_once([] { return Copy(); });
}

void lower_transpose(Lowering& lowering, const Shape& shape, const std::vector<int>& order,
                     Lowering::Buffer from, Lowering::Buffer to) {
  lowering.add_copy(permuted(shape, order), permuted_strides(shape, order), from, to);
}

std::shared_ptr<const Builtin> transposition(std::vector<int> order) {
  return std::make_shared<const Transpose>(std::move(order));
}

Value broadcast_like(const Arg& x, const Arg& like) { return make<Broadcast>({x, like}); }

Value expand_to(const Arg& x, const Sizes& sizes) {
  const auto is_length = [](const Size& size) { return size.is_number() && size.number() >= 0; };
  if (!x.shape().is_known() || !std::ranges::all_of(sizes, is_length))
    return make<Expand>({x, vector_of(sizes, x)});
  return broadcast_to(x, broadcast(x.shape(), Shape(numbers_of(sizes))));
}

}  // namespace detail

using namespace detail;

Value transpose(const Arg& x, const std::vector<int>& order) {
  std::vector<int> resolved = order;
  for (int& axis : resolved) axis = axis_of("transpose", x, axis);
  return make<Transpose>({x}, std::move(resolved));
}

Value broadcast_to(const Arg& x, const Shape& shape) { return make<Broadcast>({x}, shape); }

Value full_like(const Arg& like, Scalar value) {
  return broadcast_like(as_value(value, like, like.dtype()), like);
}

}  // namespace troupe
