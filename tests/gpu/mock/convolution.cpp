// cuDNN's convolutions, and its choice of algorithms for them.
#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <span>

#include "tests/gpu/mock/descriptors.hpp"

namespace troupe::mock {
namespace {

enum class Pass : std::uint8_t { forward, backward_data, backward_filter };

/// A convolution whose descriptors agree with each other.
struct Convolution : ConvolutionDescriptor {
  Convolution(Pass which, cudnnHandle_t handle, cudnnTensorDescriptor_t input,
              cudnnFilterDescriptor_t filter, cudnnConvolutionDescriptor_t convolution,
              cudnnTensorDescriptor_t output)
      : ConvolutionDescriptor(described(convolution)),
        pass(which),
        x(described(input)),
        w(described(filter)),
        y(described(output)) {
    find<DnnHandle>(handle);
    require(x.c == w.c * groups && w.n % groups == 0,
            "the filter does not fit the input's channels and the groups");
    require(y.n == x.n && y.c == w.n && y.h == down.outputs(x.h, w.h) &&
                y.w == across.outputs(x.w, w.w),
            "the output has the wrong dimensions");
  }

  Pass pass;
  Layout x;
  Layout w;
  Layout y;
};

enum class Trait : std::uint8_t {
  unimplemented,
  channels_first,  ///< Takes no other layout.
  atomic,          ///< Its result varies from run to run.
  greedy,          ///< Needs more workspace than the device has.
  transforming,    ///< Would spread a pixel past its window, so running it is a fault.
  plain,
};

struct Algorithm {
  int id;
  Trait trait;
};

/// The algorithms. Those that a caller must reject come first, to check that it does.
std::span<const Algorithm> ranking(Pass pass) {
  static constexpr auto forward = std::to_array<Algorithm>({
      {CUDNN_CONVOLUTION_FWD_ALGO_DIRECT, Trait::unimplemented},
      {CUDNN_CONVOLUTION_FWD_ALGO_FFT, Trait::channels_first},
      {CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD, Trait::transforming},
      {CUDNN_CONVOLUTION_FWD_ALGO_GEMM, Trait::greedy},
      {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, Trait::plain},
  });
  static constexpr auto backward_data = std::to_array<Algorithm>({
      {CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT, Trait::channels_first},
      {CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT_TILING, Trait::transforming},
      {CUDNN_CONVOLUTION_BWD_DATA_ALGO_0, Trait::atomic},
      {CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, Trait::plain},
  });
  static constexpr auto backward_filter = std::to_array<Algorithm>({
      {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD, Trait::unimplemented},
      {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED, Trait::transforming},
      {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0, Trait::atomic},
      {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3, Trait::atomic},
      {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, Trait::plain},
  });
  if (pass == Pass::forward) return forward;
  if (pass == Pass::backward_data) return backward_data;
  return backward_filter;
}

Trait trait_of(Pass pass, int id) {
  const auto all = ranking(pass);
  const auto found = std::ranges::find(all, id, &Algorithm::id);
  return found != all.end() ? found->trait : Trait::unimplemented;
}

/// Nothing if the algorithm does not support the convolution.
std::optional<std::size_t> workspace_bytes(const Convolution& convolution, int id) {
  const bool is_channels_first = convolution.w.format == CUDNN_TENSOR_NCHW;
  if (!is_channels_first && convolution.x.format != CUDNN_TENSOR_NHWC) return std::nullopt;
  switch (trait_of(convolution.pass, id)) {
    case Trait::unimplemented: return std::nullopt;
    case Trait::atomic: return 0;
    case Trait::greedy: return std::size_t{1} << 32U;
    case Trait::channels_first:
      if (!is_channels_first) return std::nullopt;
      break;
    case Trait::transforming:
    case Trait::plain: break;
  }
  return convolution.w.size() * sizeof(float);
}

template <class Choice>
cudnnStatus_t rank(const Convolution& convolution, int requested, int* count, Choice* choices) {
  require(requested > 0, "no algorithm is requested");
  const auto all = ranking(convolution.pass);
  *count = std::min(requested, static_cast<int>(all.size()));
  for (int i = 0; i < *count; ++i) {
    const auto bytes = workspace_bytes(convolution, all[i].id);
    choices[i] = {.algo = static_cast<decltype(Choice::algo)>(all[i].id),
                  .status = bytes ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED,
                  .time = -1,
                  .memory = bytes.value_or(0),
                  .determinism =
                      all[i].trait == Trait::atomic ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC,
                  .mathType = convolution.math};
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t measure(const Convolution& convolution, int id, std::size_t* bytes) {
  const auto needed = workspace_bytes(convolution, id);
  if (!needed) return CUDNN_STATUS_NOT_SUPPORTED;
  *bytes = *needed;
  return CUDNN_STATUS_SUCCESS;
}

/// One of the three tensors, with the layout that the loops want: images as `[n, h, w, c]`, and
/// the filter as `[h, w, c, n]`.
struct Rearranged {
  const Layout& layout;
  bool is_filter = false;
  std::vector<float> values = std::vector<float>(layout.size());

  float* at(std::int64_t n, std::int64_t c, std::int64_t h, std::int64_t w) {
    return &values[is_filter ? (((((h * layout.w) + w) * layout.c) + c) * layout.n) + n
                             : (((((n * layout.h) + h) * layout.w) + w) * layout.c) + c];
  }

  void load(const void* from, bool is_tf32) {
    layout.for_each([&](auto... place) {
      const float value = static_cast<const float*>(from)[layout.offset(place...)];
      *at(place...) = is_tf32 ? round_to_tf32(value) : value;
    });
  }

  void store(void* to, Blend<float> blend) {
    layout.for_each([&](auto... place) {
      blend.store(*at(place...), static_cast<float*>(to)[layout.offset(place...)]);
    });
  }
};

/// For one pixel of `x`, one tap of `w`, and the pixel of `y` that they meet in.
void accumulate(const Convolution& convolution, float* x, float* w, float* y) {
  const std::int64_t filters = convolution.w.n / convolution.groups;
  for (std::int64_t group = 0; group < convolution.groups; ++group) {
    float* outputs = y + (group * filters);
    for (std::int64_t c = 0; c < convolution.w.c; ++c) {
      float* weights = w + (c * convolution.w.n) + (group * filters);
      float input = x[(group * convolution.w.c) + c];
      if (convolution.pass == Pass::forward) {
        for (std::int64_t k = 0; k < filters; ++k) outputs[k] += input * weights[k];
      } else if (convolution.pass == Pass::backward_filter) {
        for (std::int64_t k = 0; k < filters; ++k) weights[k] += input * outputs[k];
      } else {
        for (std::int64_t k = 0; k < filters; ++k) input += weights[k] * outputs[k];
        x[(group * convolution.w.c) + c] = input;
      }
    }
  }
}

/// The three tensors, or their gradients. The pass says which is the result.
struct Operands {
  const void* x;
  const void* w;
  const void* y;
};

void convolve(const Convolution& convolution, Operands operands, Blend<float> blend) {
  Rearranged x{convolution.x};
  Rearranged w{convolution.w, true};
  Rearranged y{convolution.y};
  const bool is_tf32 = convolution.math != CUDNN_FMA_MATH;
  if (convolution.pass != Pass::backward_data) x.load(operands.x, is_tf32);
  if (convolution.pass != Pass::backward_filter) w.load(operands.w, is_tf32);
  if (convolution.pass != Pass::forward) y.load(operands.y, is_tf32);
  const bool flips = convolution.mode == CUDNN_CONVOLUTION;
  const Layout pixels{.n = y.layout.n, .c = 1, .h = y.layout.h, .w = y.layout.w};
  pixels.for_each([&](std::int64_t n, std::int64_t /*channel*/, std::int64_t p, std::int64_t q) {
    for (std::int64_t r = 0; r < w.layout.h; ++r) {
      for (std::int64_t s = 0; s < w.layout.w; ++s) {
        const std::int64_t row = convolution.down.input(p, flips ? w.layout.h - 1 - r : r);
        const std::int64_t column = convolution.across.input(q, flips ? w.layout.w - 1 - s : s);
        if (row < 0 || row >= x.layout.h || column < 0 || column >= x.layout.w) continue;
        accumulate(convolution, x.at(n, 0, row, column), w.at(0, 0, r, s), y.at(n, 0, p, q));
      }
    }
  });
  switch (convolution.pass) {
    case Pass::forward: y.store(const_cast<void*>(operands.y), blend); break;
    case Pass::backward_data: x.store(const_cast<void*>(operands.x), blend); break;
    case Pass::backward_filter: w.store(const_cast<void*>(operands.w), blend); break;
  }
}

cudnnStatus_t submit_convolution(cudnnHandle_t handle, const Convolution& convolution, int id,
                                 Operands operands, Blend<float> blend, void* workspace,
                                 std::size_t given_bytes) {
  const auto needed = workspace_bytes(convolution, id);
  if (!needed) return CUDNN_STATUS_NOT_SUPPORTED;
  const std::size_t bytes = *needed;
  require(bytes == 0 || (workspace != nullptr && given_bytes >= bytes),
          "the algorithm needs more workspace than it is given");
  require(trait_of(convolution.pass, id) != Trait::transforming,
          "the algorithm spreads a pixel past its window");
  const bool is_atomic = trait_of(convolution.pass, id) == Trait::atomic;
  const auto run = [=] {
    static unsigned atomic_runs = 0;  // Only the driver's thread gets here.
    const float drift = is_atomic ? static_cast<float>(++atomic_runs % 7) * 0x1p-22F : 0;
    if (bytes > 0) std::memset(workspace, 0xFF, bytes);  // It spoils whatever else is there.
    convolve(convolution, operands, {blend.alpha * (1 + drift), blend.beta});
  };
  return submit_to_dnn(handle, {{convolution.x.region(operands.x),
                                 convolution.w.region(operands.w),
                                 convolution.y.region(operands.y),
                                 {workspace, given_bytes}},
                                run});
}

}  // namespace

TROUPE_MOCK cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x_layout, cudnnFilterDescriptor_t w_layout,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y_layout, int requested,
    int* count, cudnnConvolutionFwdAlgoPerf_t* choices) {
  const Call call;
  return rank({Pass::forward, handle, x_layout, w_layout, convolution, y_layout}, requested, count,
              choices);
}

TROUPE_MOCK cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x_layout, cudnnFilterDescriptor_t w_layout,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y_layout,
    cudnnConvolutionFwdAlgo_t algorithm, std::size_t* bytes) {
  const Call call;
  return measure({Pass::forward, handle, x_layout, w_layout, convolution, y_layout}, algorithm,
                 bytes);
}

TROUPE_MOCK cudnnStatus_t cudnnConvolutionForward(
    cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x_layout, const void* x,
    cudnnFilterDescriptor_t w_layout, const void* w, cudnnConvolutionDescriptor_t convolution,
    cudnnConvolutionFwdAlgo_t algorithm, void* workspace, std::size_t bytes, const void* beta,
    cudnnTensorDescriptor_t y_layout, void* y) {
  const Call call;
  return submit_convolution(handle,
                            {Pass::forward, handle, x_layout, w_layout, convolution, y_layout},
                            algorithm, {x, w, y}, read_blend<float>(alpha, beta), workspace, bytes);
}

TROUPE_MOCK cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t handle, cudnnFilterDescriptor_t w_layout, cudnnTensorDescriptor_t dy_layout,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t dx_layout, int requested,
    int* count, cudnnConvolutionBwdDataAlgoPerf_t* choices) {
  const Call call;
  return rank({Pass::backward_data, handle, dx_layout, w_layout, convolution, dy_layout}, requested,
              count, choices);
}

TROUPE_MOCK cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t handle, cudnnFilterDescriptor_t w_layout, cudnnTensorDescriptor_t dy_layout,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t dx_layout,
    cudnnConvolutionBwdDataAlgo_t algorithm, std::size_t* bytes) {
  const Call call;
  return measure({Pass::backward_data, handle, dx_layout, w_layout, convolution, dy_layout},
                 algorithm, bytes);
}

TROUPE_MOCK cudnnStatus_t cudnnConvolutionBackwardData(
    cudnnHandle_t handle, const void* alpha, cudnnFilterDescriptor_t w_layout, const void* w,
    cudnnTensorDescriptor_t dy_layout, const void* dy, cudnnConvolutionDescriptor_t convolution,
    cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace, std::size_t bytes, const void* beta,
    cudnnTensorDescriptor_t dx_layout, void* dx) {
  const Call call;
  return submit_convolution(
      handle, {Pass::backward_data, handle, dx_layout, w_layout, convolution, dy_layout}, algorithm,
      {dx, w, dy}, read_blend<float>(alpha, beta), workspace, bytes);
}

TROUPE_MOCK cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x_layout, cudnnTensorDescriptor_t dy_layout,
    cudnnConvolutionDescriptor_t convolution, cudnnFilterDescriptor_t dw_layout, int requested,
    int* count, cudnnConvolutionBwdFilterAlgoPerf_t* choices) {
  const Call call;
  return rank({Pass::backward_filter, handle, x_layout, dw_layout, convolution, dy_layout},
              requested, count, choices);
}

TROUPE_MOCK cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x_layout, cudnnTensorDescriptor_t dy_layout,
    cudnnConvolutionDescriptor_t convolution, cudnnFilterDescriptor_t dw_layout,
    cudnnConvolutionBwdFilterAlgo_t algorithm, std::size_t* bytes) {
  const Call call;
  return measure({Pass::backward_filter, handle, x_layout, dw_layout, convolution, dy_layout},
                 algorithm, bytes);
}

TROUPE_MOCK cudnnStatus_t cudnnConvolutionBackwardFilter(
    cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x_layout, const void* x,
    cudnnTensorDescriptor_t dy_layout, const void* dy, cudnnConvolutionDescriptor_t convolution,
    cudnnConvolutionBwdFilterAlgo_t algorithm, void* workspace, std::size_t bytes, const void* beta,
    cudnnFilterDescriptor_t dw_layout, void* dw) {
  const Call call;
  return submit_convolution(
      handle, {Pass::backward_filter, handle, x_layout, dw_layout, convolution, dy_layout},
      algorithm, {x, dw, dy}, read_blend<float>(alpha, beta), workspace, bytes);
}

}  // namespace troupe::mock
