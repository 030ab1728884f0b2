#include "engine/decoding/decoder.hpp"

#include "engine/decoding/step_analysis.hpp"
#include "kernels/core/philox.hpp"

namespace troupe::detail {

kernels::TokenChoice StepPart::choice() const {
  const std::uint64_t bits = kernels::block_bits({.seed = sampling->seed}, draw)[0];
  return {sampling->temperature, static_cast<double>(sampling->top_k), sampling->top_p,
          kernels::unit_interval<double>(bits)};
}

std::shared_ptr<const Decoder> make_decoder(const Signature& signature, const DecoderNames& names) {
  const LanguageModel model(signature, names);
  Index limit = 0;
  try {
    const StepGraph step = build_step(model);
    limit = position_limit(step);
    std::shared_ptr<const Decoder> decoder = batched_decoder(model, step, limit);
    probe_masks(step, limit);
    return decoder;
  } catch (const Error& error) {
    if (error.code() == Errc::out_of_memory) throw;
    return plain_decoder(model, limit, error.description());
  }
}

}  // namespace troupe::detail
