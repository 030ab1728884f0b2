#include "io/onnx/call.hpp"

#include <numeric>

#include "io/onnx/format.hpp"
#include "io/onnx/microsoft/microsoft.hpp"
#include "io/onnx/ml/ml.hpp"
#include "io/onnx/quantized/quantized.hpp"
#include "kernels/core/made_once.hpp"
#include "kernels/cpu/convert.hpp"

namespace troupe::detail::onnx {
namespace {

template <class Number>
std::vector<Number> elements_as(const Tensor& tensor, ImportBudget& budget) {
  budget.spend_bytes(tensor.size() * Index{sizeof(Number)});
  std::vector<Number> numbers;
  numbers.reserve(tensor.size());
  visit_dtype(tensor.dtype(), [&]<class T>(T) {
    for (const T value : tensor.values<T>()) numbers.push_back(kernels::convert<Number>(value));
  });
  return numbers;
}

template <class Number>
Number only(const std::vector<Number>& numbers) {
  require(numbers.size() == 1, "an operand or an attribute must be a single number");
  return numbers[0];
}

Tensor known_operand(const Call& call, std::size_t operand) {
  if (Tensor elements = call.known(call[operand])) return elements;
  fail(Errc::unsupported, "its operand {} must be a constant, but is computed in each run",
       operand);
}

}  // namespace

bool Call::has(std::size_t operand) const {
  return operand < operands.size() && !operands[operand].values.empty();
}

Value Call::operator[](std::size_t operand) const {
  if (!has(operand) || operands[operand].is_sequence)
    fail(Errc::bad_format, "its operand {} is missing, or is not a tensor", operand);
  return operands[operand].values[0];
}

Values Call::all() const {
  Values values{(*this)[0]};
  while (values.size() < operands.size()) values.push_back((*this)[values.size()]);
  return values;
}

const Item& Call::sequence(std::size_t operand) const {
  require(operand < operands.size() && operands[operand].is_sequence, "it takes a sequence");
  return operands[operand];
}

Dims Call::integers(std::size_t operand) const {
  return has(operand) ? elements_as<Index>(known_operand(*this, operand), budget) : Dims();
}

std::vector<double> Call::reals(std::size_t operand) const {
  return has(operand) ? elements_as<double>(known_operand(*this, operand), budget)
                      : std::vector<double>();
}

Index Call::integer(std::size_t operand) const { return only(integers(operand)); }
double Call::real(std::size_t operand) const { return only(reals(operand)); }

const Attribute* Call::find(std::string_view name) const {
  const auto found = node.attributes.find(name);
  return found == node.attributes.end() ? nullptr : &found->second;
}

// An attribute with no value is 0, because writers that follow proto3 leave out a value of zero.
Index Call::integer(std::string_view name, Index fallback) const {
  const Attribute* found = find(name);
  if (found == nullptr) return fallback;
  return found->integers.empty() && found->reals.empty() ? 0 : only(found->integers);
}

double Call::real(std::string_view name, double fallback) const {
  const Attribute* found = find(name);
  if (found == nullptr) return fallback;
  return found->integers.empty() && found->reals.empty() ? 0 : only(found->reals);
}

std::string_view Call::choice(std::string_view name,
                              std::initializer_list<std::string_view> choices) const {
  const Attribute* found = find(name);
  if (found == nullptr || found->texts.empty() || found->texts[0].empty()) return *choices.begin();
  const auto* chosen = std::ranges::find(choices, found->texts[0]);
  if (chosen == choices.end())
    fail(Errc::unsupported, "troupe lacks the {} \"{}\"", name, found->texts[0]);
  return *chosen;
}

Dims Call::integers(std::string_view name, const Dims& fallback) const {
  const Attribute* found = find(name);
  if (found == nullptr) return fallback;
  if (found->tensor) return elements_as<Index>(found->tensor, budget);
  budget.spend_bytes(std::ssize(found->integers) * size_of(i64));
  return found->integers;
}

std::vector<double> Call::reals(std::string_view name) const {
  const Attribute* found = find(name);
  if (found == nullptr) return {};
  if (found->tensor) return elements_as<double>(found->tensor, budget);
  budget.spend_bytes(std::ssize(found->reals) * size_of(f64));
  return found->reals;
}

Dims Call::integers(std::string_view name, std::size_t operand) const {
  return has(operand) ? integers(operand) : integers(name);
}

DType Call::dtype(std::string_view name, DType fallback) const {
  return find(name) != nullptr ? checked_dtype(integer(name, 0)) : fallback;
}

int Call::axis(Index fallback, int rank) const {
  return checked_axis(integer("axis", fallback), rank);
}

Value Call::full(const TensorType& type, Scalar value) const {
  return broadcast_to(constant(Tensor::full({type.dtype, {}}, value)), type.shape);
}

void Call::charge_table(const Shape& shape) const {
  if (shape.size() > Index{1} << 28)
    fail(Errc::unsupported, "it needs a table of {}, and the limit is 2^28 elements", shape);
  budget.spend_bytes(std::max<Index>(0, shape.size()) * size_of(i64));
}

const Converter* find_converter(std::string_view op) {
  const Converters& all = kernels::made_once([] {
    Converters made;
    for (const auto add :
         {add_convolution, add_elementwise, add_indexing,         add_normalization,
          add_pooling,     add_products,    add_recurrent,        add_reductions,
          add_regions,     add_resizing,    add_selection,        add_sequences,
          add_shaping,     add_bits,        add_ngrams,           add_sampling,
          add_signal,      add_attention,   add_linear_attention, add_random}) {
      add(made);
    }
    for (const auto add : {microsoft::add_attention, microsoft::add_fused,
                           microsoft::add_grouped_attention, microsoft::add_norms, ml::add_linear,
                           ml::add_preprocessing, ml::add_support_vectors, ml::add_trees}) {
      add(made);
    }
    add_quantized(made);
    return made;
  });
  const auto found = all.find(op);
  return found == all.end() ? nullptr : &found->second;
}

void require(bool holds, std::string_view rule) {
  if (!holds) fail(Errc::shape_mismatch, "{}", rule);
}

int checked_axis(Index axis, int rank) {
  if (axis < -rank || axis >= rank)
    fail(Errc::shape_mismatch, "there is no axis {} among {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> checked_axes(const Dims& axes, int rank) {
  std::vector<int> checked;
  for (const Index axis : axes) {
    require(std::ranges::count(checked, checked_axis(axis, rank)) == 0, "an axis is given twice");
    checked.push_back(checked_axis(axis, rank));
  }
  return checked;
}

DType checked_dtype(Index number) {
  if (const std::optional<DType> dtype = dtype_numbered(number)) return *dtype;
  fail(Errc::unsupported, "troupe lacks {}", type_name(number));
}

Shape checked_shape(const Dims& dims) {
  const Shape shape(dims);
  require(shape.is_known(), "a length is negative");
  return shape;
}

std::vector<int> axes_between(int begin, int end) {
  std::vector<int> axes(std::max(0, end - begin));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

}  // namespace troupe::detail::onnx
