#pragma once

#include <troupe/onnx.hpp>
#include <troupe/rl/environment.hpp>

namespace troupe::detail {

/// The output that gives the next value of the input `name` has this, and then that name.
inline constexpr std::string_view next_prefix = "next_";

/// Whether one of the network's outputs is the next value of one of its inputs.
bool is_recurrent(const OnnxModel& network);

/// What each input of an ONNX policy takes: a part of the observation, or of the recurrent state.
class OnnxInputs {
 public:
  /// Throws, with the ports that it found and those it expected, unless each input's meaning is
  /// clear.
  OnnxInputs(const OnnxModel& network, const rl::EnvironmentSpec& spec);

  /// The numbers in one row of all the recurrent inputs, or 0.
  std::int64_t state_size() const { return state_size_; }
  /// The rows that the file fixes its batch at, if it does.
  std::optional<std::int64_t> fixed_rows() const { return fixed_rows_; }

  /// The network's inputs, from `rows`: a value for each part, and then any state.
  std::vector<NamedValue> values(const std::vector<Value>& rows) const;
  /// The next state, from the network's outputs. It removes those that it uses.
  Value take_next_state(std::vector<NamedValue>& outputs) const;

 private:
  struct Observed {
    Port port;
    std::size_t part;
  };
  struct Carried {
    Port port;
    bool has_layers;  // Its rows are along its second axis, as for PyTorch's LSTM.
    Shape row;
  };

  void carry(const Port& port);
  std::optional<std::size_t> part_for(const Port& port) const;

  std::vector<rl::ObservationPart> parts_;
  std::vector<Observed> observed_;
  std::vector<Carried> carried_;
  std::int64_t state_size_ = 0;
  std::optional<std::int64_t> fixed_rows_;
};

}  // namespace troupe::detail
