#include "io/onnx/sequence.hpp"

#include "engine/ops/selection.hpp"
#include "io/onnx/layout.hpp"

namespace troupe::detail::onnx {
namespace {

using ElementKind = std::pair<DType, int>;

ElementKind kind_of_value(const Value& value) { return {value.dtype(), value.rank()}; }

/// The element types and the ranks that occur in a sequence.
std::set<ElementKind> kinds_in(const Item& sequence) {
  if (sequence.is_stacked) return {{sequence.values[0].dtype(), sequence.values[0].rank() - 1}};
  std::set<ElementKind> kinds;
  for (const Value& element : sequence.values) kinds.insert(kind_of_value(element));
  return kinds;
}

bool can_stack(const std::set<ElementKind>& kinds) {
  return kinds.size() == 1 && kinds.begin()->second < Shape::max_rank;
}

void require_stackable(const std::set<ElementKind>& kinds) {
  require(!kinds.empty(), "its sequence is empty");
  if (can_stack(kinds)) return;
  fail(Errc::unsupported,
       "a sequence whose length or positions only a run finds must have elements of one type and "
       "one rank, of at most {}",
       Shape::max_rank - 1);
}

StackedSequence concat_stacks(std::vector<StackedSequence> parts) {
  if (parts.size() == 1) return parts[0];
  const int rank = parts[0].rows.rank();
  StackedSequence whole{{}, Values(rank - 1)};
  std::vector padding(parts.size(), Sizes(rank));
  for (int axis = 0; axis + 1 < rank; ++axis) {
    Sizes sizes;
    bool is_ragged = false;
    for (const StackedSequence& part : parts) {
      sizes.push_back(size_along(part.rows, axis + 1));
      is_ragged = is_ragged || part.lengths[axis] || sizes.back() != sizes.front();
    }
    if (!is_ragged) continue;
    Size longest = 0;
    for (const Size& size : sizes) longest = greater_of(longest, size);
    Values lengths;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      parts[i].make_ragged(axis);
      lengths.push_back(parts[i].lengths[axis]);
      padding[i][axis + 1] = longest - sizes[i];
    }
    whole.lengths[axis] = concat(lengths, 0);
  }
  Values rows;
  for (std::size_t i = 0; i < parts.size(); ++i)
    rows.push_back(pad_by(parts[i].rows, Sizes(rank), padding[i]));
  whole.rows = concat(rows, 0);
  return whole;
}

/// As `stacked`. An empty list takes the type of its elements from `other`.
StackedSequence stacked_beside(const Item& sequence, const Item& other) {
  if (!sequence.values.empty()) return stacked(sequence);
  const Value& like = other.values[0];
  Dims dims = dims_of(other.is_stacked ? with_dim(like.shape(), 0, 0) : with_rows(0, like.shape()));
  std::ranges::replace(dims, any_dim, 0);
  return sequence_of_rows(like.graph().constant(Tensor::full({like.dtype(), Shape(dims)}, 0)));
}

void replace_elements(Item& sequence, const StackedSequence& elements) {
  std::shared_ptr<bool> needs_earlier = std::move(sequence.needs_earlier);
  sequence = item_of(elements);
  sequence.needs_earlier = std::move(needs_earlier);
}

/// The positions, in a table of `width` columns, of the first `lengths[i]` cells of each row `i`.
Value filled_positions(const Value& lengths, const Size& width) {
  const Value is_filled = less(positions_below(width, lengths), unsqueeze(lengths, 1));
  return true_positions(reshape(is_filled, {any_dim}));
}

}  // namespace

void StackedSequence::make_ragged(int axis) {
  if (!lengths[axis]) lengths[axis] = expand_to(size_along(rows, axis + 1).value(rows), {count()});
}

StackedSequence sequence_of_rows(const Value& rows) { return {rows, Values(rows.rank() - 1)}; }

StackedSequence stacked(const Item& sequence) {
  require_stackable(kinds_in(sequence));
  if (sequence.is_stacked) {
    StackedSequence result = sequence_of_rows(sequence.values[0]);
    for (std::size_t i = 1; const int axis : sequence.ragged_axes)
      result.lengths[axis] = sequence.values[i++];
    return result;
  }
  std::vector<StackedSequence> parts;
  parts.reserve(sequence.values.size());
  for (const Value& element : sequence.values)
    parts.push_back(sequence_of_rows(unsqueeze(element, 0)));
  return concat_stacks(std::move(parts));
}

Item item_of(const StackedSequence& sequence) {
  Item item = Item::sequence({sequence.rows});
  item.is_stacked = true;
  for (int axis = 0; axis < std::ssize(sequence.lengths); ++axis) {
    if (!sequence.lengths[axis]) continue;
    item.values.push_back(sequence.lengths[axis]);
    item.ragged_axes.push_back(axis);
  }
  return item;
}

Size count_of(const Item& sequence) {
  return sequence.is_stacked ? stacked(sequence).count() : std::ssize(sequence.values);
}

Value element_of(const Item& sequence, const Size& at) {
  if (!sequence.is_stacked && at.is_number()) return sequence.values[at.number()];
  const StackedSequence all = stacked(sequence);
  const StackedSequence one = picked(all, at.value(all.rows));
  std::vector<SizedSlice> slices;
  for (int axis = 0; axis < std::ssize(one.lengths); ++axis) {
    if (one.lengths[axis]) slices.push_back({axis, 0, Size(one.lengths[axis])});
  }
  return slice_by(one.rows, slices);
}

void use_whole(const Item& item) {
  if (item.needs_earlier) *item.needs_earlier = true;
}

Item joined(const Item& first, const Item& second) {
  Item result = first;
  if (!first.is_stacked && !second.is_stacked) {
    result.values.insert(result.values.end(), second.values.begin(), second.values.end());
  } else if (first.values.empty()) {
    replace_elements(result, stacked(second));
  } else if (!second.values.empty()) {
    std::set<ElementKind> kinds = kinds_in(first);
    kinds.merge(kinds_in(second));
    require_stackable(kinds);
    replace_elements(result, concat_stacks({stacked(first), stacked(second)}));
  }
  return result;
}

StackedSequence picked(const StackedSequence& sequence, const Value& positions) {
  StackedSequence result{gather(sequence.rows, positions), sequence.lengths};
  for (Value& lengths : result.lengths) {
    if (lengths) lengths = gather(lengths, positions);
  }
  return result;
}

Value concat_padded(const StackedSequence& sequence, int axis) {
  Sizes sizes = sizes_of(sequence.rows);
  const Size width = sizes[axis + 1];
  sizes[axis + 1] = sizes[0] * width;
  sizes.erase(sizes.begin());
  const Value whole = reshape_to(move_axis(sequence.rows, 0, axis), sizes);
  const Value& lengths = sequence.lengths[axis];
  return lengths ? gather(whole, filled_positions(lengths, width), axis) : whole;
}

bool have_same_form(const Item& a, const Item& b) {
  return a.is_sequence == b.is_sequence && a.is_stacked == b.is_stacked &&
         a.ragged_axes == b.ragged_axes &&
         std::ranges::equal(a.values, b.values, {}, kind_of_value, kind_of_value);
}

bool can_have_same_form(const Item& a, const Item& b) {
  if (have_same_form(a, b)) return true;
  if (!a.is_sequence || !b.is_sequence) return false;
  std::set<ElementKind> kinds = kinds_in(a);
  kinds.merge(kinds_in(b));
  return can_stack(kinds);
}

void give_same_form(Item& a, Item& b) {
  if (have_same_form(a, b)) return;
  StackedSequence first = stacked_beside(a, b);
  StackedSequence second = stacked_beside(b, a);
  for (int axis = 0; axis < std::ssize(first.lengths); ++axis) {
    if (!first.lengths[axis] && !second.lengths[axis]) continue;
    first.make_ragged(axis);
    second.make_ragged(axis);
  }
  replace_elements(a, first);
  replace_elements(b, second);
}

}  // namespace troupe::detail::onnx
