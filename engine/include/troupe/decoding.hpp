#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace troupe {

/// What a language model calls its inputs and outputs.
struct DecoderNames {
  std::string tokens = "input_ids";
  std::string mask = "attention_mask";     ///< The model need not have it.
  std::string positions = "position_ids";  ///< The model need not have it.
  std::string logits = "logits";
  /// Each input of earlier keys or values, and the output that has the new ones appended. By
  /// default, the input `past_key_values.X` goes with the output `present.X`, and any other `pastX`
  /// with `presentX`.
  std::map<std::string, std::string> cache{};

  bool operator==(const DecoderNames&) const = default;
};

/// How one sequence chooses its tokens, and when it ends.
struct SamplingOptions {
  static constexpr std::int64_t default_max_tokens = 256;

  /// The most new tokens. 0 means the default, or fewer if the generator's `max_length()` leaves
  /// room for no more.
  std::int64_t max_tokens = 0;
  /// 0 takes the likeliest token. Otherwise the logits are divided by this, and a token is drawn.
  double temperature = 0;
  /// Draws only from this many of the likeliest tokens. 0 means all.
  std::int64_t top_k = 0;
  /// Of those, draws only from the fewest likeliest whose probabilities add up to this.
  double top_p = 1;
  /// The same seed, prompt and options give the same tokens.
  std::uint64_t seed = 0;
  /// The sequence ends after it has given one of these.
  std::vector<std::int64_t> stop{};
};

}  // namespace troupe
