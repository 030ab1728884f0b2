#pragma once

#include <functional>
#include <limits>
#include <map>
#include <string_view>
#include <vector>

#include <troupe/ops.hpp>

#include "engine/tensor/storage.hpp"
#include "io/onnx/proto.hpp"
#include "io/onnx/value_folder.hpp"

// The interface of converters. A converter builds troupe's ops for one kind of ONNX node, and those
// for each family of nodes are in a file of ops/.
namespace troupe::detail::onnx {

using Values = std::vector<Value>;

/// What a name in a model stands for: one value, a sequence of them, or nothing. sequence.hpp has
/// the functions on sequences.
struct Item {
  Item() = default;
  Item(const Value& value) : values{value} {}
  static Item sequence(Values elements) {
    Item item;
    item.values = std::move(elements);
    item.is_sequence = true;
    return item;
  }

  /// For a sequence, these are its elements, unless it `is_stacked`.
  Values values;
  bool is_sequence = false;
  /// Whether `values` are the parts of a `StackedSequence`: its rows, and then its lengths along
  /// each of the `ragged_axes`.
  bool is_stacked = false;
  std::vector<int> ragged_axes;
  /// In a loop's body, a carried sequence has only what this step has appended. This flag is then
  /// shared with the loop, and is set if anything needs the earlier elements.
  std::shared_ptr<bool> needs_earlier;
};

using Results = std::vector<Item>;

/// What a converter is given: one ONNX node, and its operands, which may have open dimensions.
/// The accessors throw if the model lacks what is asked for.
struct Call {
  const NodeProto& node;
  Index opset;
  Graph graph;
  std::vector<Item> operands;
  ValueFolder& folder;
  /// A converter must charge its ops to the budget wherever a shape or an attribute decides how
  /// many it builds.
  ImportBudget& budget;

  /// The elements of a value if they are known at import, and otherwise a null tensor. Where only
  /// some elements are known, such as of a shape with one open axis, `symbolic_of` has them.
  Tensor known(const Value& value) const { return folder.known(value); }

  // Operands.
  bool has(std::size_t operand) const;
  Value operator[](std::size_t operand) const;
  Values all() const;
  const Item& sequence(std::size_t operand) const;
  /// The elements of an operand, or none if it is left out. These four functions throw
  /// `Errc::unsupported` if the elements are not `known`.
  Dims integers(std::size_t operand) const;
  std::vector<double> reals(std::size_t operand) const;
  /// The only element of an operand.
  Index integer(std::size_t operand) const;
  double real(std::size_t operand) const;

  // Attributes.
  const Attribute* find(std::string_view name) const;
  Index integer(std::string_view name, Index fallback) const;
  double real(std::string_view name, double fallback) const;
  /// The text attribute `name`, which must be one of `choices`. If the node lacks it, the first
  /// choice.
  std::string_view choice(std::string_view name,
                          std::initializer_list<std::string_view> choices) const;
  Dims integers(std::string_view name, const Dims& fallback = {}) const;
  /// The element type that the attribute `name` has the number of.
  DType dtype(std::string_view name, DType fallback) const;
  /// A list of numbers, which is empty if the node lacks it. Here and in `integers`, the attribute
  /// may be a tensor.
  std::vector<double> reals(std::string_view name) const;
  /// The attribute "axis", in `[0, rank)`.
  int axis(Index fallback, int rank) const;
  /// A list that is the attribute `name` in early opsets, and the operand number `operand` in later
  /// ones.
  Dims integers(std::string_view name, std::size_t operand) const;

  Value constant(Tensor value) const { return graph.constant(std::move(value)); }
  Value constant(const Dims& values) const {
    return constant(tensor(values, {std::ssize(values)}));
  }
  Value full(const TensorType& type, Scalar value) const;
  /// A constant whose element `i` is `element(i)`. Throws if it would have over 2^28 elements.
  template <class Make>
  Value table(const Shape& shape, Make element) const {
    charge_table(shape);
    return constant(Tensor::generate<decltype(element(Index()))>(shape, [&](auto out) {
      for (Index i = 0; i < std::ssize(out); ++i) out[i] = element(i);
    }));
  }
  void charge_table(const Shape& shape) const;
};

struct Converter {
  static constexpr std::size_t all_trained = std::numeric_limits<std::size_t>::max();

  std::function<Results(const Call&)> convert;
  /// The names of the attributes that the converter knows, separated by spaces. A node with any
  /// other attribute is refused.
  std::string_view attributes;
  /// Operands from this position on are parameters such as scales or bounds, and not weights.
  /// `import_onnx` never makes variables of them.
  std::size_t first_untrained = all_trained;
  /// Whether the op is elementwise. The importer may then pass it transposed operands: see
  /// layout.hpp.
  bool is_elementwise = false;
};

using Converters = std::map<std::string_view, Converter>;

/// Null for an op that troupe lacks.
const Converter* find_converter(std::string_view op);
/// Calls the converter, on operands in the form that suits it best.
Results convert_node(const Converter& converter, const Call& call);

// `add_NAME` registers the converters of ops/NAME.cpp.
void add_attention(Converters& all);
void add_bits(Converters& all);
void add_convolution(Converters& all);
void add_elementwise(Converters& all);
void add_indexing(Converters& all);
void add_linear_attention(Converters& all);
void add_ngrams(Converters& all);
void add_normalization(Converters& all);
void add_pooling(Converters& all);
void add_products(Converters& all);
void add_random(Converters& all);
void add_recurrent(Converters& all);
void add_reductions(Converters& all);
void add_regions(Converters& all);
void add_resizing(Converters& all);
void add_sampling(Converters& all);
void add_selection(Converters& all);
void add_sequences(Converters& all);
void add_shaping(Converters& all);
void add_signal(Converters& all);

/// Unless `holds` is true, throws `Errc::shape_mismatch` with `rule` as the message.
void require(bool holds, std::string_view rule);
/// `axis` as a number in `[0, rank)`. A negative axis counts from the end, and one out of range
/// throws.
int checked_axis(Index axis, int rank);
std::vector<int> checked_axes(const Dims& axes, int rank);
/// The element type for one of ONNX's type numbers. Throws `Errc::unsupported` if troupe lacks it.
DType checked_dtype(Index number);
/// A shape from lengths that a model gave. Throws if one is negative.
Shape checked_shape(const Dims& dims);
/// `begin`, `begin + 1` and so on, below `end`.
std::vector<int> axes_between(int begin, int end);

}  // namespace troupe::detail::onnx
