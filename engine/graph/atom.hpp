#pragma once

#include "engine/graph/symbols.hpp"

namespace troupe::detail {

/// A variable of the polynomial that a `Dim` is: a symbol, or an application of a function that
/// polynomials cannot express. Its arguments are made only of atoms with lower numbers.
struct Atom {
  Symbols::Function function;
  std::vector<Dim> arguments{};
  bool is_never_negative = true;
  std::string name{};
  Index tag = 0;
};

}  // namespace troupe::detail
