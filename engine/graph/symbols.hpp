#pragma once

#include <compare>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "kernels/core/index.hpp"

namespace troupe::detail {

using kernels::Index;

struct Atom;
struct Polynomial;
class Symbols;

/// An integer that may be known only at run time, such as the length of an axis. It is a number, an
/// expression in symbols such as `past + 2 * n`, or unknown. Expressions have a normal form, so
/// `a * b + a` equals `(b + 1) * a`. Arithmetic gives an unknown where a result would overflow or
/// grow too long. A `Dim` is valid for as long as the `Symbols` of its expression.
class Dim {
 public:
  Dim(Index number = 0) : number_(number) {}
  static Dim unknown() { return {1, nullptr, true}; }

  bool is_number() const { return polynomial_ == nullptr && !is_unknown_; }
  bool is_unknown() const { return is_unknown_; }
  /// Valid only if `is_number`.
  Index number() const { return number_; }
  bool is_never_negative() const;
  /// The symbols of inputs' axes that the value depends on, in the order in which they were made.
  std::vector<Dim> input_symbols() const;
  /// The `tag` that was given to `Symbols::input`. Valid only for one of `input_symbols`.
  Index tag() const;
  /// Bytes that are equal for equal values, for use in a key. Unknowns have none.
  std::pair<Index, const void*> identity() const { return {number_, polynomial_}; }

  /// Whether the two are equal in every run. An unknown equals nothing, not even itself.
  friend bool operator==(const Dim& a, const Dim& b) {
    return !a.is_unknown_ && !b.is_unknown_ && a.identity() == b.identity();
  }
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b) { return a + (b * -1); }

 private:
  friend Symbols;
  Dim(Index number, const Polynomial* polynomial, bool is_unknown = false)
      : number_(number), polynomial_(polynomial), is_unknown_(is_unknown) {}

  Index number_;
  const Polynomial* polynomial_ = nullptr;
  bool is_unknown_ = false;
};

/// The `c` for which `c * b` equals `a`, if it can be found.
std::optional<Dim> exact_quotient(const Dim& a, const Dim& b);
/// `a / b`, rounded toward zero.
Dim quotient(const Dim& a, const Dim& b);
Dim lesser(const Dim& a, const Dim& b);
Dim greater_of(const Dim& a, const Dim& b);
/// The length to which axes of these lengths broadcast, in a run in which they do.
Dim broadcast(const Dim& a, const Dim& b);
/// Whether `a <= b` in every run.
inline bool is_never_above(const Dim& a, const Dim& b) { return (b - a).is_never_negative(); }
/// As `past + 2*n`, or `?`.
std::string to_string(const Dim& dim);

/// Makes symbols, and owns the expressions that are built from them. Every symbol stands for a
/// length, so it is never negative. It may be used from any thread.
class Symbols {
 public:
  Symbols();
  Symbols(const Symbols&) = delete;
  Symbols& operator=(const Symbols&) = delete;
  ~Symbols();

  /// A new symbol for an axis of an input. `tag` is for the caller to recognise it by.
  Dim input(std::string name, Index tag = 0);
  /// A new symbol for a length that follows from `sources` in some way that is not recorded.
  Dim fresh(std::vector<Dim> sources = {});

  // The rest is for the arithmetic on `Dim`.
  enum class Function : std::uint8_t { input, fresh, quotient, lesser, greater, broadcast };
  /// A product of atoms, by their numbers in increasing order.
  using Factors = std::vector<int>;
  /// The coefficient of each product.
  using Terms = std::map<Factors, Index>;

  static Terms terms_of(const Dim& dim);
  static Symbols* owner_of(const Dim& dim);
  /// Null unless `dim` is exactly one atom.
  static const Atom* atom_of(const Dim& dim);
  Dim sum_of(Terms terms);
  Dim apply(Function function, std::vector<Dim> arguments, bool is_never_negative);
  const Atom& atom(int number) const;

 private:
  Dim add_atom(Atom atom);

  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<Atom>> atoms_;
  std::map<Terms, std::unique_ptr<Polynomial>> polynomials_;
  std::map<std::pair<Function, std::vector<std::pair<Index, const void*>>>, Dim> applications_;
};

}  // namespace troupe::detail
