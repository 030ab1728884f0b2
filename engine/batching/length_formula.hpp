#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/graph/symbols.hpp"

namespace troupe::detail {

/// A `Dim` in a form that can be evaluated, and that does not need its `Symbols` to live.
class LengthFormula {
 public:
  /// Empty if the length does not follow from the lengths of inputs alone.
  static std::optional<LengthFormula> of(const Dim& length);

  /// The length when the symbol of each input has the value at its tag in `symbols`. It is empty if
  /// the arithmetic overflows.
  std::optional<Index> evaluate(std::span<const Index> symbols) const;

 private:
  /// One atom. Its arguments are made of the atoms of earlier steps.
  struct Step {
    Symbols::Function function;
    Index tag;
    std::vector<Symbols::Terms> arguments;
  };

  std::map<int, Step> steps_;  // By the number of the atom.
  Symbols::Terms terms_;
};

}  // namespace troupe::detail
