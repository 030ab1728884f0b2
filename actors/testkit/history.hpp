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

/// Identifies an actor by its path, so that a restarted actor is still the same one. A name in
/// parentheses, such as "(test)" or "(disk)", is a participant that has no place in the supervision
/// tree.
struct ActorName {
  std::string text;
  int number;
  std::uint64_t hash;
  bool can_be_delayed;  ///< Whether `delay` and `stall` faults apply to it.
  const FaultRule* stalled_by = nullptr;
};

/// Describes the message or the runnable that a step handles.
struct MessageInfo {
  const ActorName* from = nullptr;
  const std::type_info* type = nullptr;  ///< If this is null, `description` is used instead.
  const char* description = nullptr;
  bool is_answer = false;  ///< It answers the operation that `description` names.
  std::optional<Errc> error{};
};

/// The last steps of a stage, and a hash of all its steps. To keep steps cheap, the table of steps
/// is formatted only when it is shown.
class History {
 public:
  explicit History(std::size_t kept) : kept_(kept) {}

  void add(std::chrono::nanoseconds time, const ActorName& to, const MessageInfo& message);
  // These two add to the latest step. The op's name goes into the hash, and an annotation does not.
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
  // A cache of the hashes of string literals, keyed by their addresses.
  std::array<std::pair<const char*, std::uint64_t>, 127> hashes_{};
  std::int64_t count_ = 0;
  std::uint64_t digest_ = 0;
};

std::uint64_t hash_of(std::string_view text);
/// Formats a time, such as `1.5 ms` or `3600 s`.
std::string time_text(std::chrono::nanoseconds time);

}  // namespace troupe::detail
