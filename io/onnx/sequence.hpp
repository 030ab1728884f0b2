#pragma once

#include "engine/ops/size.hpp"
#include "io/onnx/call.hpp"

// A graph has only tensors. So one of ONNX's sequences is a list of values while the importer knows
// its length and every position that is used, and is otherwise stacked into a few tensors.
namespace troupe::detail::onnx {

/// A sequence whose elements have one element type and one rank.
struct StackedSequence {
  /// The elements along a new first axis, each padded to the same shape.
  Value rows;
  /// For each axis of an element: the i64 vector of the elements' lengths, if the axis is ragged,
  /// or null if no element is padded along it.
  Values lengths;

  Size count() const { return size_along(rows, 0); }
  /// Gives the axis its vector of lengths, if it has none.
  void make_ragged(int axis);
};

/// The sequence whose elements are the rows of `rows`.
StackedSequence sequence_of_rows(const Value& rows);
/// Throws if `sequence` is a list that is empty, or whose elements differ in type or rank.
StackedSequence stacked(const Item& sequence);
Item item_of(const StackedSequence& sequence);

Size count_of(const Item& sequence);
/// `at` must be inside the sequence.
Value element_of(const Item& sequence, const Size& at);
/// Notes that the whole of `item` is needed: see `Item::needs_earlier`.
void use_whole(const Item& item);

/// The elements of `first`, and then those of `second`.
Item joined(const Item& first, const Item& second);
/// The elements at the positions in an i64 vector.
StackedSequence picked(const StackedSequence& sequence, const Value& positions);
/// The elements joined along their `axis`. They keep their padding along the other axes.
Value concat_padded(const StackedSequence& sequence, int axis);

// Two items have the same form if their `values` correspond one to one, in meaning, element type
// and rank. A branch or a loop can then treat them as plain lists of values.
bool have_same_form(const Item& a, const Item& b);
bool can_have_same_form(const Item& a, const Item& b);
/// Stacks sequences and makes axes ragged, as far as it takes. `can_have_same_form` must hold.
void give_same_form(Item& a, Item& b);

}  // namespace troupe::detail::onnx
