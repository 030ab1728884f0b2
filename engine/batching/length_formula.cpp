#include "engine/batching/length_formula.hpp"

#include "engine/graph/atom.hpp"

namespace troupe::detail {

std::optional<LengthFormula> LengthFormula::of(const Dim& length) {
  if (length.is_unknown()) return std::nullopt;
  LengthFormula formula;
  formula.terms_ = Symbols::terms_of(length);
  for (std::vector left{formula.terms_}; !left.empty();) {
    const Symbols::Terms terms = std::move(left.back());
    left.pop_back();
    for (const auto& [factors, coefficient] : terms) {
      for (const int factor : factors) {
        const Atom& atom = Symbols::owner_of(length)->atom(factor);
        if (atom.function == Symbols::Function::fresh) return std::nullopt;
        const auto [step, is_new] =
            formula.steps_.try_emplace(factor, Step{atom.function, atom.tag, {}});
        if (!is_new) continue;
        for (const Dim& argument : atom.arguments)
          left.push_back(step->second.arguments.emplace_back(Symbols::terms_of(argument)));
      }
    }
  }
  return formula;
}

// The arithmetic on `Dim` gives numbers for numbers, and an unknown where they overflow.
std::optional<Index> LengthFormula::evaluate(std::span<const Index> symbols) const {
  std::map<int, Dim> values;
  const auto sum_of = [&](const Symbols::Terms& terms) {
    Dim sum = 0;
    for (const auto& [factors, coefficient] : terms) {
      Dim term = coefficient;
      for (const int factor : factors) term = term * values.at(factor);
      sum = sum + term;
    }
    return sum;
  };
  const auto apply = [](Symbols::Function function, const Dim& a, const Dim& b) {
    switch (function) {
      case Symbols::Function::quotient: return quotient(a, b);
      case Symbols::Function::lesser: return lesser(a, b);
      case Symbols::Function::greater: return greater_of(a, b);
      default: return broadcast(a, b);
    }
  };
  for (const auto& [number, step] : steps_) {
    Dim value = step.arguments.empty() ? Dim(symbols[step.tag]) : sum_of(step.arguments[0]);
    for (std::size_t i = 1; i < step.arguments.size(); ++i)
      value = apply(step.function, value, sum_of(step.arguments[i]));
    values.emplace(number, value);
  }
  const Dim length = sum_of(terms_);
  return length.is_number() ? std::optional(length.number()) : std::nullopt;
}

}  // namespace troupe::detail
