#pragma once

#include <cstdint>

#include <troupe/init.hpp>
#include <troupe/ops/image.hpp>
#include <troupe/ops/normalize.hpp>
#include <troupe/ops/recurrent.hpp>

/// Layers. Each makes its f32 variables in the scope that it is given, and can be applied to any
/// number of values, which then share those variables. Images are channels-last.
namespace troupe::nn {

/// `matmul(x, weights) + bias`, on the last axis.
struct Dense {
  Dense(const Graph& scope, std::int64_t inputs, std::int64_t outputs,
        Initializer initializer = init::glorot_uniform());
  Value operator()(const Arg& x) const;

  Variable weights;  ///< `[inputs, outputs]`.
  Variable bias;
};

/// `conv2d` with a bias. The constructor throws unless the layout is channels-last.
struct Conv2d {
  Conv2d(const Graph& scope, std::int64_t channels, std::int64_t filters, Size2d window,
         const ConvOptions& conv_options = {}, Initializer initializer = init::glorot_uniform());
  Value operator()(const Arg& x) const;

  Variable filter;  ///< `[height, width, channels / groups, filters]`.
  Variable bias;
  ConvOptions options;
};

/// Normalises the last axis.
struct LayerNorm {
  LayerNorm(const Graph& scope, std::int64_t features);
  Value operator()(const Arg& x) const;

  Variable scale;
  Variable bias;
};

/// Divides the last axis by its root mean square, as `rms_norm` does.
struct RmsNorm {
  RmsNorm(const Graph& scope, std::int64_t features, double its_epsilon = RmsNormOptions{}.epsilon);
  Value operator()(const Arg& x) const;

  Variable scale;
  double epsilon;
};

struct AttentionConfig {
  std::int64_t heads = 1;  ///< It must divide the number of features.
  /// For grouped heads: how many heads the keys and the values have. It must divide `heads`, and 0
  /// means as many as `heads`.
  std::int64_t key_heads = 0;
  bool causal = false;  ///< Lets each position see only itself and earlier positions.
};

/// Multi-head attention on `[..., time, features]`. Dense layers make the queries, keys and values,
/// and a fourth mixes the heads' results. A `mask` is as in `AttentionOptions`.
struct Attention {
  Attention(const Graph& scope, std::int64_t features, const AttentionConfig& its_config,
            const Initializer& initializer = init::glorot_uniform());
  /// Self-attention: the keys and values come from `x` too.
  Value operator()(const Arg& x, const Value& mask = {}) const;
  /// Cross-attention: the keys and values come from `memory`.
  Value cross(const Arg& x, const Arg& memory, const Value& mask = {}) const;

  AttentionConfig config;  ///< Its `key_heads` is never 0.
  Dense query;
  Dense key;
  Dense value;
  Dense output;
};

/// Normalises each channel, which is the last axis.
struct BatchNorm {
  struct Training {
    Value output{};
    Value update{};  ///< Fetch this in each training run, to move the running statistics.
  };

  BatchNorm(const Graph& scope, std::int64_t channels);
  /// For inference: normalises by the running statistics.
  Value operator()(const Arg& x) const;
  /// For training: normalises by the statistics of the batch `x`. `momentum` is the batch's weight
  /// in the new running statistics.
  Training train(const Arg& x, double momentum = 0.1) const;

  Variable scale;
  Variable bias;
  Variable running_mean;
  Variable running_variance;
};

/// Replaces each integer with its row of a table.
struct Embedding {
  Embedding(const Graph& scope, std::int64_t rows, std::int64_t features,
            Initializer initializer = init::normal(0, 1));
  Value operator()(const Arg& indices) const;

  Variable table;  ///< `[rows, features]`.
};

/// One direction of a long short-term memory layer, on `[batch, time, inputs]`: see `lstm`. Every
/// variable starts uniform within `1 / sqrt(units)`, as in PyTorch. The matrices are the transposes
/// of PyTorch's, and `bias` is the sum of its two.
struct Lstm {
  Lstm(const Graph& scope, std::int64_t inputs, std::int64_t units);
  RecurrentResult operator()(const Arg& x, const RecurrentOptions& options = {}) const;

  Variable input_weights;      ///< `[inputs, 4 * units]`.
  Variable recurrent_weights;  ///< `[units, 4 * units]`.
  Variable bias;
};

/// As `Lstm`, for gated recurrent units: see `gru`. It has both of PyTorch's biases.
struct Gru {
  Gru(const Graph& scope, std::int64_t inputs, std::int64_t units);
  RecurrentResult operator()(const Arg& x, const RecurrentOptions& options = {}) const;

  Variable input_weights;      ///< `[inputs, 3 * units]`.
  Variable recurrent_weights;  ///< `[units, 3 * units]`.
  Variable bias;
  Variable recurrent_bias;
};

}  // namespace troupe::nn
