#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

#include <troupe/error.hpp>

namespace troupe::detail {

struct FaultRule;

/// An actor as a stage knows it: by its path, through all of its lives. The names in parentheses
/// stand for what is no actor.
struct ActorName {
  std::string text;
  int number;
  std::uint64_t hash;
  bool can_be_delayed;  ///< By a delay or a stall.
  const FaultRule* stalled_by = nullptr;
};

/// What a step delivers.
struct MessageInfo {
  const ActorName* from = nullptr;
  const std::type_info* type = nullptr;  ///< Or else `words` says what it is.
  const char* description = nullptr;
  bool is_answer = false;  ///< To the operation that `words` names.
  std::optional<Errc> error{};
};

/// The last steps of a stage, and a hash of all. Nothing is formatted until it is shown.
class History {
 public:
  explicit History(std::size_t kept) : kept_(kept) {}

  void add(std::chrono::nanoseconds time, const ActorName& to, const MessageInfo& message);
  // These two add to the latest step. Only the first is part of the hash.
  void name_op(std::string name);
  void annotate(const std::string& text);

  std::int64_t steps() const { return count_; }
  std::uint64_t digest() const { return digest_; }
  std::string text() const;

 private:
  struct Step {
    std::chrono::nanoseconds time;
    const ActorName* to;
    MessageInfo message;
    std::string op{};
    std::string annotations{};
  };

  void mix(std::uint64_t value);
  std::uint64_t hash_of_literal(const char* text);

  std::size_t kept_;
  std::vector<Step> ring_;
  std::size_t latest_ = 0;
  std::array<std::pair<const char*, std::uint64_t>, 127> hashes_{};  // A cache, by address.
  std::int64_t count_ = 0;
  std::uint64_t digest_ = 0;
};

std::uint64_t hash_of(std::string_view text);
/// As `1.5 ms` or `3600 s`.
std::string time_text(std::chrono::nanoseconds time);

}  // namespace troupe::detail
