#pragma once

#include <functional>
#include <limits>
#include <map>
#include <string_view>
#include <vector>

#include <troupe/ops.hpp>

#include "engine/tensor/storage.hpp"
#include "io/onnx/proto.hpp"
#include "io/onnx/trace_budget.hpp"

// How one of ONNX's ops is turned into troupe's.
namespace troupe::detail::onnx {

using Values = std::vector<Value>;

/// What a name in a model stands for: one value, a sequence of them, or nothing.
struct Item {
  Item() = default;
  Item(const Value& value) : values{value} {}
  static Item sequence(Values elements) {
    Item item;
    item.values = std::move(elements);
    item.is_sequence = true;
    return item;
  }

  Values values;
  bool is_sequence = false;
};

using Results = std::vector<Item>;

/// One node, with operands whose shapes are known. A fault of the model throws.
struct Call {
  const NodeProto& node;
  Index opset;
  Graph graph;
  std::vector<Item> operands;
  /// The elements of a value. It throws, through the converter, if a run must find them first.
  const std::function<Tensor(const Value&)>& evaluate;
  /// Whether a value depends on constants and shapes alone.
  const std::function<bool(const Value&)>& is_fixed;
  /// A converter pays for its ops where a shape or an attribute decides how many there are.
  TraceBudget& budget;

  // Operands.
  bool has(std::size_t operand) const;
  Value operator[](std::size_t operand) const;
  Values all() const;
  const Values& sequence(std::size_t operand) const;
  /// The elements of an operand, or none if it is left out.
  Dims integers(std::size_t operand) const;
  std::vector<double> reals(std::size_t operand) const;
  /// The only element of an operand.
  Index integer(std::size_t operand) const;
  double real(std::size_t operand) const;

  // Attributes.
  const Attribute* find(std::string_view name) const;
  Index integer(std::string_view name, Index fallback) const;
  double real(std::string_view name, double fallback) const;
  /// Which of `choices` a text is. Without one, the first.
  std::string_view choice(std::string_view name,
                          std::initializer_list<std::string_view> choices) const;
  Dims integers(std::string_view name, const Dims& fallback = {}) const;
  /// The attribute "axis", in `[0, rank)`.
  int axis(Index fallback, int rank) const;
  /// A list that was an attribute in early opsets, and is an operand in later ones.
  Dims integers(std::string_view name, std::size_t operand) const;

  Value constant(Tensor value) const { return graph.constant(std::move(value)); }
  Value constant(const Dims& values) const {
    return constant(tensor(values, {std::ssize(values)}));
  }
  Value full(const TensorType& type, Scalar value) const;
  /// A constant whose element `i` is `element(i)`. Past 2^28 elements it throws.
  template <class Make>
  Value table(const Shape& shape, Make element) const {
    charge_table(shape);
    return constant(Tensor::generate<decltype(element(Index()))>(shape, [&](auto out) {
      for (Index i = 0; i < std::ssize(out); ++i) out[i] = element(i);
    }));
  }
  /// 0, 1, 2 and so on, in that shape.
  Value positions(const Shape& shape) const {
    return table(shape, [](Index i) { return i; });
  }
  void charge_table(const Shape& shape) const;
};

struct Converter {
  static constexpr std::size_t all_trained = std::numeric_limits<std::size_t>::max();

  std::function<Results(const Call&)> convert;
  /// The attributes that it knows, between spaces. A node that has another is refused.
  std::string_view attributes;
  /// The operands from this one on are never trained.
  std::size_t first_untrained = all_trained;
  /// Whether it works on each element alone, so that its operands may be in any layout.
  bool is_elementwise = false;
};

using Converters = std::map<std::string_view, Converter>;

/// Null for an op that troupe lacks.
const Converter* find_converter(std::string_view op);

// Each is in the file of its name.
void add_convolution(Converters& all);
void add_elementwise(Converters& all);
void add_indexing(Converters& all);
void add_normalization(Converters& all);
void add_products(Converters& all);
void add_quantization(Converters& all);
void add_recurrent(Converters& all);
void add_reductions(Converters& all);
void add_resizing(Converters& all);
void add_selection(Converters& all);
void add_sequences(Converters& all);
void add_shaping(Converters& all);

/// Throws `Errc::shape_mismatch` with `rule`, unless that `holds`.
void require(bool holds, std::string_view rule);
/// In `[0, rank)`, with negative ones counted from the end.
int checked_axis(Index axis, int rank);
std::vector<int> checked_axes(const Dims& axes, int rank);
/// Throws `Errc::unsupported` for a type that troupe lacks.
DType checked_dtype(Index number);
/// A shape of lengths that a model gave, none of which may be negative.
Shape checked_shape(const Dims& dims);
/// `begin`, `begin + 1` and so on, below `end`.
std::vector<int> axes_between(int begin, int end);

}  // namespace troupe::detail::onnx
