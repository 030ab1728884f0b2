#include "engine/graph/symbols.hpp"

#include <algorithm>
#include <set>

#include "engine/graph/atom.hpp"
#include "engine/tensor/fail.hpp"

// An expression is a polynomial with integer coefficients. Its variables, the atoms, are symbols
// and applications of functions that polynomials cannot express, such as the lesser of two
// expressions. Each polynomial and each application exists once, so equality is that of addresses.
namespace troupe::detail {

struct Polynomial {
  Symbols* owner;
  const Symbols::Terms* terms;
  bool is_never_negative;
};

namespace {

using Function = Symbols::Function;
using Terms = Symbols::Terms;

// These limits keep each operation quick, whatever a model computes from its shapes.
constexpr std::size_t most_terms = 16;
constexpr std::size_t most_factors = 8;
constexpr std::size_t most_broadcast_parts = 256;

Symbols& owner_of_either(const Dim& a, const Dim& b) {
  return *Symbols::owner_of(a.is_number() ? b : a);
}

bool add_term(Terms& terms, const Symbols::Factors& factors, Index coefficient) {
  Index& total = terms[factors];
  return !__builtin_add_overflow(total, coefficient, &total);
}

/// Applies a function whose arguments may be in any order.
Dim apply_to_set(Function function, std::vector<Dim> arguments, bool is_never_negative) {
  std::ranges::sort(arguments, {}, &Dim::identity);
  arguments.erase(std::ranges::unique(arguments).begin(), arguments.end());
  return owner_of_either(arguments.front(), arguments.back())
      .apply(function, std::move(arguments), is_never_negative);
}

/// Whether `whole` applies `function` to `part`, among other arguments.
bool has_argument(const Dim& whole, Function function, const Dim& part) {
  const Atom* atom = Symbols::atom_of(whole);
  return atom != nullptr && atom->function == function &&
         std::ranges::count(atom->arguments, part) > 0;
}

std::string text_of(const Dim& dim, int depth);

std::string text_of(const Atom& atom, int depth) {
  constexpr std::array names{"", "", "quotient", "min", "max", "broadcast"};
  if (atom.function == Function::input) return atom.name;
  if (atom.function == Function::fresh || depth == 0) return "?";
  std::string arguments;
  for (const Dim& argument : atom.arguments)
    arguments += (arguments.empty() ? "" : ", ") + text_of(argument, depth - 1);
  return fmt::format("{}({})", names.at(static_cast<std::size_t>(atom.function)), arguments);
}

std::string text_of(const Dim& dim, int depth) {
  if (dim.is_unknown()) return "?";
  if (dim.is_number()) return std::to_string(dim.number());
  std::string text;
  Index constant = 0;
  for (const auto& [factors, coefficient] : Symbols::terms_of(dim)) {
    if (factors.empty()) {
      constant = coefficient;
      continue;
    }
    std::string term = coefficient == 1 ? "" : std::to_string(coefficient);
    for (const int factor : factors)
      term += (term.empty() ? "" : "*") + text_of(Symbols::owner_of(dim)->atom(factor), depth);
    text += (text.empty() ? "" : " + ") + term;
  }
  return constant == 0 ? text : fmt::format("{} + {}", text, constant);
}

}  // namespace

bool Dim::is_never_negative() const {
  return polynomial_ != nullptr ? polynomial_->is_never_negative : !is_unknown_ && number_ >= 0;
}

std::vector<Dim> Dim::input_symbols() const {
  if (polynomial_ == nullptr) return {};
  Symbols& owner = *polynomial_->owner;
  std::set<int> seen;
  for (std::vector<Dim> left{*this}; !left.empty();) {
    const Terms terms = Symbols::terms_of(left.back());
    left.pop_back();
    for (const auto& [factors, coefficient] : terms) {
      for (const int factor : factors) {
        if (!seen.insert(factor).second) continue;
        const std::vector<Dim>& arguments = owner.atom(factor).arguments;
        left.insert(left.end(), arguments.begin(), arguments.end());
      }
    }
  }
  std::vector<Dim> found;
  for (const int number : seen) {
    if (owner.atom(number).function == Function::input)
      found.push_back(owner.sum_of({{{number}, 1}}));
  }
  return found;
}

Index Dim::tag() const { return Symbols::atom_of(*this)->tag; }

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_unknown() || b.is_unknown()) return Dim::unknown();
  if (Index sum = 0; a.is_number() && b.is_number())
    return __builtin_add_overflow(a.number(), b.number(), &sum) ? Dim::unknown() : sum;
  Terms terms = Symbols::terms_of(a);
  for (const auto& [factors, coefficient] : Symbols::terms_of(b)) {
    if (!add_term(terms, factors, coefficient)) return Dim::unknown();
  }
  return owner_of_either(a, b).sum_of(std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_unknown() || b.is_unknown()) return Dim::unknown();
  Index product = 0;
  if (a.is_number() && b.is_number())
    return __builtin_mul_overflow(a.number(), b.number(), &product) ? Dim::unknown() : product;
  Terms terms;
  const Terms second = Symbols::terms_of(b);
  for (const auto& [left, x] : Symbols::terms_of(a)) {
    for (const auto& [right, y] : second) {
      Symbols::Factors factors;
      std::ranges::merge(left, right, std::back_inserter(factors));
      if (factors.size() > most_factors || __builtin_mul_overflow(x, y, &product) ||
          !add_term(terms, factors, product))
        return Dim::unknown();
    }
  }
  return owner_of_either(a, b).sum_of(std::move(terms));
}

// This is long division. The leading term is the one of the highest degree.
std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  if (a.is_unknown() || b.is_unknown() || b == 0) return std::nullopt;
  const auto leading = [](const Dim& dim) -> std::pair<Symbols::Factors, Index> {
    const Terms terms = Symbols::terms_of(dim);
    return *std::ranges::max_element(
        terms, {}, [](const auto& term) { return std::pair(term.first.size(), term.first); });
  };
  const auto [divisor, divisor_coefficient] = leading(b);
  Dim result = 0;
  Dim rest = a;
  for (std::size_t step = 0; rest != 0; ++step) {
    if (rest.is_unknown() || step == most_terms) return std::nullopt;
    const auto [factors, coefficient] = leading(rest);
    if (coefficient == std::numeric_limits<Index>::min() ||
        coefficient % divisor_coefficient != 0 || !std::ranges::includes(factors, divisor))
      return std::nullopt;
    Symbols::Factors left;
    std::ranges::set_difference(factors, divisor, std::back_inserter(left));
    Dim term = coefficient / divisor_coefficient;
    if (!left.empty()) term = Symbols::owner_of(rest)->sum_of({{left, term.number()}});
    result = result + term;
    rest = rest - (term * b);
  }
  return result.is_unknown() ? std::nullopt : std::optional(result);
}

Dim quotient(const Dim& a, const Dim& b) {
  // A divisor that may be 0 must be left for the run to refuse.
  if (a.is_unknown() || !is_never_above(1, b)) return Dim::unknown();
  if (a.is_number() && b.is_number()) return a.number() / b.number();
  if (const std::optional<Dim> exact = exact_quotient(a, b)) return *exact;
  return owner_of_either(a, b).apply(Function::quotient, {a, b}, a.is_never_negative());
}

Dim lesser(const Dim& a, const Dim& b) {
  if (a.is_unknown() || b.is_unknown()) return Dim::unknown();
  if (a.is_number() && b.is_number()) return std::min(a.number(), b.number());
  if (is_never_above(a, b) || has_argument(a, Function::lesser, b)) return a;
  if (is_never_above(b, a) || has_argument(b, Function::lesser, a)) return b;
  return apply_to_set(Function::lesser, {a, b}, a.is_never_negative() && b.is_never_negative());
}

Dim greater_of(const Dim& a, const Dim& b) {
  if (a.is_unknown() || b.is_unknown()) return Dim::unknown();
  if (a.is_number() && b.is_number()) return std::max(a.number(), b.number());
  if (is_never_above(a, b) || has_argument(b, Function::greater, a)) return b;
  if (is_never_above(b, a) || has_argument(a, Function::greater, b)) return a;
  return apply_to_set(Function::greater, {a, b}, a.is_never_negative() || b.is_never_negative());
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a == 1) return b;
  if (b == 1 || a == b || a.is_number()) return a;
  if (b.is_number()) return b;
  if (a.is_unknown() || b.is_unknown()) return Dim::unknown();
  std::vector<Dim> parts;
  for (const Dim& side : {a, b}) {
    const Atom* atom = Symbols::atom_of(side);
    if (atom != nullptr && atom->function == Function::broadcast &&
        atom->arguments.size() < most_broadcast_parts) {
      parts.insert(parts.end(), atom->arguments.begin(), atom->arguments.end());
    } else {
      parts.push_back(side);
    }
  }
  return apply_to_set(Function::broadcast, std::move(parts), true);
}

std::string to_string(const Dim& dim) { return text_of(dim, 2); }

Symbols::Symbols() = default;
Symbols::~Symbols() = default;

Dim Symbols::input(std::string name, Index tag) {
  return add_atom({.function = Function::input, .name = std::move(name), .tag = tag});
}

Dim Symbols::fresh(std::vector<Dim> sources) {
  std::erase_if(sources, [](const Dim& source) { return source.polynomial_ == nullptr; });
  return add_atom({Function::fresh, std::move(sources)});
}

Terms Symbols::terms_of(const Dim& dim) {
  return dim.polynomial_ != nullptr ? *dim.polynomial_->terms : Terms{{{}, dim.number_}};
}

Symbols* Symbols::owner_of(const Dim& dim) { return dim.polynomial_->owner; }

const Atom* Symbols::atom_of(const Dim& dim) {
  if (dim.polynomial_ == nullptr || dim.polynomial_->terms->size() != 1) return nullptr;
  const auto& [factors, coefficient] = *dim.polynomial_->terms->begin();
  return factors.size() == 1 && coefficient == 1 ? &owner_of(dim)->atom(factors[0]) : nullptr;
}

const Atom& Symbols::atom(int number) const {
  const std::lock_guard lock(mutex_);
  return *atoms_[number];
}

Dim Symbols::sum_of(Terms terms) {
  std::erase_if(terms, [](const auto& term) { return term.second == 0; });
  if (terms.empty()) return 0;
  if (terms.size() == 1 && terms.begin()->first.empty()) return terms.begin()->second;
  if (terms.size() > most_terms) return Dim::unknown();
  const std::lock_guard lock(mutex_);
  auto& [stored, polynomial] = *polynomials_.try_emplace(std::move(terms)).first;
  if (!polynomial) {
    const auto is_positive = [&](const auto& term) {
      return term.second > 0 && std::ranges::all_of(term.first, [&](int factor) {
               return atoms_[factor]->is_never_negative;
             });
    };
    polynomial = std::make_unique<Polynomial>(
        Polynomial{this, &stored, std::ranges::all_of(stored, is_positive)});
  }
  return {0, polynomial.get()};
}

Dim Symbols::add_atom(Atom atom) {
  std::unique_lock lock(mutex_);
  const auto number = static_cast<int>(atoms_.size());
  atoms_.push_back(std::make_unique<Atom>(std::move(atom)));
  lock.unlock();
  return sum_of({{{number}, 1}});
}

Dim Symbols::apply(Function function, std::vector<Dim> arguments, bool is_never_negative) {
  decltype(applications_)::key_type key{function, {}};
  for (const Dim& argument : arguments) key.second.push_back(argument.identity());
  std::unique_lock lock(mutex_);
  if (const auto known = applications_.find(key); known != applications_.end())
    return known->second;
  lock.unlock();
  const Dim made = add_atom({function, std::move(arguments), is_never_negative});
  lock.lock();
  return applications_.try_emplace(std::move(key), made).first->second;
}

}  // namespace troupe::detail
