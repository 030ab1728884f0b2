#pragma once

#include <troupe/decoding.hpp>
#include <troupe/signature.hpp>

namespace troupe::detail {

/// The output that goes with each input of a model's cache. It is empty if there is no cache.
std::map<std::string, std::string> cache_names(const std::vector<Port>& inputs,
                                               const std::vector<Port>& outputs,
                                               const DecoderNames& names);

/// The values of a language model that a decoder deals with.
struct LanguageModel {
  struct CachePair {
    std::string name;
    Value past;
    Value present;
    int time_axis;  ///< Of `past`. It is -1 for a state of a fixed size.
  };

  /// Throws as `Generator`'s constructor does.
  LanguageModel(const Signature& signature, const DecoderNames& names);

  std::int64_t vocabulary_size() const { return logits.shape()[-1]; }
  /// Adds an input with no name to the model's graph.
  Value new_input(const TensorType& type) const;

  Value tokens;
  Value mask;       ///< It may be null.
  Value positions;  ///< It may be null.
  Value logits;
  std::vector<CachePair> cache;
};

}  // namespace troupe::detail
