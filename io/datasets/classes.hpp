#pragma once

#include <cmath>
#include <functional>
#include <map>

#include <troupe/dataset.hpp>

#include "engine/tensor/fail.hpp"

namespace troupe::detail {

/// Gives the file that is being read and the location in it, for a message.
using Where = std::function<std::string()>;

/// A column with at most this many different values may hold classes or categories.
inline constexpr std::int64_t few_values = 20;

/// The one spelling of a class that is a number, so that 1, 1.0 and "1,0" are the same class.
template <class T>
std::string class_name(T number) {
  if constexpr (std::floating_point<T> || Half<T>) {
    if (!std::isfinite(number)) return "NaN";
    if (number == std::trunc(number)) return number == 0 ? "0" : fmt::format("{:.0f}", number);
  }
  return fmt::format("{}", number);
}

/// The classes of a data set, in the order in which they first appear.
class Classes {
 public:
  /// With `are_names`, any two spellings are two classes, and "NA" is one.
  void take_as_names(bool are_names) { are_names_ = are_names; }
  /// Whether the labels so far already show that they are quantities, and not classes.
  bool are_values() const;
  /// Whether all the labels of the column `label` are classes or values. Throws if in doubt.
  Labels inferred(std::string_view label) const;
  /// Throws for two names of one number, such as 1.1 and 1.10, which may or may not be one class.
  void require_distinct_numbers() const;

  /// Counts a row, and returns its class's number. Throws if `name` cannot be a class.
  std::int64_t add(std::string_view name, const Where& where);

  struct Sorted {
    std::vector<std::string> names;
    std::vector<std::int64_t> indices;  ///< For each number that `add` gave, its index in `names`.
  };
  /// Throws for a lone word among numbers, which is more likely a typo than a class.
  Sorted sorted() const;

 private:
  struct Class {
    std::string name;
    std::string first_location;
    std::optional<double> value;
    std::int64_t rows = 0;
  };

  std::int64_t add_spelling(std::string_view spelling, const Where& where);

  std::vector<Class> classes_;
  std::map<std::string, std::int64_t, std::less<>> by_spelling_;
  std::map<std::string, std::int64_t> by_key_;  // By `word_key`.
  std::int64_t numbers_ = 0;                    // How many of the classes are numbers.
  bool has_fraction_ = false;
  bool are_names_ = false;
};

}  // namespace troupe::detail
