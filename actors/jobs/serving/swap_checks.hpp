#pragma once

#include <deque>

#include "actors/jobs/serving/request_inputs.hpp"

// Whether a new version of a model can serve the clients of the present one. Each check throws
// `Errc::invalid_argument` with the reason why it cannot.
namespace troupe::detail {

/// `next` must take every request that `present` takes, and declare each of its outputs alike.
void require_same_interface(const Version& present, const Version& next);

/// A request that was served, on which a new version is tried.
class ServedRequest {
 public:
  /// It copies the inputs, as they may be the caller's own memory.
  ServedRequest(const Query& query, const std::vector<Tensor>& outputs);

  const NamedTensors& inputs() const { return inputs_; }
  std::int64_t bytes() const { return bytes_; }
  /// `answer` must fit the outputs that `present` declares, and be finite where the first was.
  void require_usable(const Version& present, const NamedTensors& answer) const;

 private:
  NamedTensors inputs_;
  std::int64_t bytes_;
  /// Which elements were finite, for each output in which some were not.
  std::map<std::string, std::vector<bool>> finite_;
};

/// A few recent requests: the first ones, and then one in every so many.
class RequestSamples {
 public:
  /// With no memory for a copy it keeps nothing, since the request must still be answered.
  void offer(const Query& query, const std::vector<Tensor>& outputs) noexcept;
  const std::deque<std::shared_ptr<const ServedRequest>>& all() const { return kept_; }
  void clear() noexcept;

 private:
  std::deque<std::shared_ptr<const ServedRequest>> kept_;
  std::int64_t offered_ = 0;
};

}  // namespace troupe::detail
