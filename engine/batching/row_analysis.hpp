#pragma once

#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/graph/node.hpp"

namespace troupe::detail {

class Builtin;
class ControlOp;
class Loop;

/// Where a value holds the rows of a batch. The axis is `outer * rows * inner` long, as if it were
/// three axes with the rows in the middle. Both factors are 1 unless a reshape has merged axes.
struct RowAxis {
  int axis = 0;
  Dim outer = 1;
  Dim inner = 1;
};

/// How a value depends on the rows of a batch.
struct RowFacts {
  enum class Kind : std::uint8_t {
    /// Neither its shape nor its elements depend on the rows, or on how many there are.
    shared,
    /// A few integers, such as a shape, that depend on the number of rows and not on their
    /// contents. An unknown element may depend on that number in any way.
    sizes,
    /// It has a part for each row, which is what that row would give in any other batch. The
    /// lengths of its other axes do not depend on the rows.
    rows,
  };

  Symbolic symbolic{};
  Kind kind = Kind::shared;
  RowAxis rows{};  ///< For the kind `rows`.
  /// Set instead of the above for a result in which an op does not keep the rows apart. That is an
  /// error only if the result is used.
  std::string_view fault{};
};

/// Follows the rows of a batch through a graph, to prove that none of them affects another.
///
/// The proof covers runs that succeed, and in which no open axis of an input is empty. Knowing that
/// lengths are at least 1 settles the comparisons with 0 that models make on their shapes. It reads
/// the elements only of constants that are small enough to be sizes.
class RowAnalysis {
 public:
  using Known = std::unordered_map<const Node*, std::vector<RowFacts>>;

  /// The number of rows in the batch.
  Dim rows() const { return rows_; }
  /// A new symbol for the length of an input's axis, which is 1 more than the symbol `tag`.
  Dim input_length(Index tag) { return symbols_.input({}, tag) + 1; }

  /// The facts of `results`, from those of the `known` nodes. `nodes` must have all the others that
  /// they need, each after its inputs. Throws an `Error` that names the op, if one does not keep
  /// the rows apart.
  std::vector<RowFacts> follow(std::span<const Node* const> nodes, Known known,
                               std::span<const Node* const> results);

 private:
  using Kind = RowFacts::Kind;
  using Facts = std::span<const RowFacts>;

  /// Whether the length or element may change with the number of rows.
  bool depends_on_rows(const Dim& dim);
  /// The `n` for which `length` is `n * rows()`, if `n` does not depend on the rows.
  std::optional<Dim> length_per_row(const Dim& length);
  RowFacts shared(Symbolic value);
  /// For a value whose shape does not depend on the rows, and whose elements are followed.
  RowFacts sizes_or_shared(Symbolic value);
  RowFacts with_rows_at(Symbolic value, const RowAxis& place);

  std::vector<RowFacts> through_node(const Node& node, const Known& known);
  std::vector<RowFacts> through_op(const Op& op, Facts in);
  /// Whether each size of a broadcast that depends on the rows is the length of its axis.
  bool are_all_in_shape(std::span<const Dim> sizes, const Symbolic& result);
  RowFacts through_reshape(const Builtin& op, Facts in, Symbolic out);
  RowFacts through_kept_axes(const Builtin& op, Facts in, SymbolicOperands operands,
                             std::size_t result, Symbolic out);
  RowFacts repeated_for_each_row(const Symbolic& from, Symbolic out);

  // These are in row_control.cpp.
  std::vector<RowFacts> through_subgraph(const ControlOp& op, std::size_t subgraph, Facts in,
                                         Facts parameters);
  std::vector<RowFacts> through_cond(const ControlOp& op, Facts in);
  RowFacts either_of(RowFacts a, const RowFacts& b);
  std::vector<RowFacts> through_loop(const Loop& loop, Facts in);
  RowFacts state_of_any_step(RowFacts initial, const Shape& declared, bool keeps_shape);

  Symbols symbols_;
  Dim rows_ = input_length(-1);
  std::vector<bool> atom_depends_on_rows_{true};  // By number. Atom 0 is the symbol in `rows_`.
};

}  // namespace troupe::detail
