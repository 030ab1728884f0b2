#include "kernels/cuda/dnn.hpp"

#include <array>
#include <limits>
#include <span>

namespace troupe::kernels::cuda {
namespace {

// The limit on an algorithm's workspace, of which each run in flight has its own.
constexpr std::size_t most_workspace_bytes = std::size_t{256} << 20U;

// cuDNN's manual gives no limits for pooling, and there is no call that asks. It is known to refuse
// more images than this, and to fail or give wrong maxima with windows of over a thousand elements.
constexpr Index most_pooled_images = 65535;
constexpr Index most_window_elements = 1000;

constexpr int narrow(Index size) { return static_cast<int>(size); }

/// Whether cuDNN can describe a tensor with these dimensions. It counts elements in an `int`, and
/// has no empty tensors.
bool is_countable(std::initializer_list<Index> factors) {
  Index product = 1;
  for (const Index factor : factors) {
    if (factor < 1 || factor > std::numeric_limits<int>::max() / product) return false;
    product *= factor;
  }
  return true;
}

/// Whether cuDNN would agree with `slide.output`. It computes the number of outputs itself, as one
/// for each window that fits in the padded input.
bool is_describable(const Slide& slide) {
  const Index padded = slide.input + (2 * slide.padding);
  if (!is_countable({padded}) || !is_countable({slide.stride}) ||
      !is_countable({slide.size, slide.dilation})) {
    return false;
  }
  const Index room = padded - (((slide.size - 1) * slide.dilation) + 1);
  return room >= 0 && slide.output == (room / slide.stride) + 1;
}

bool is_describable(Index images, const Slide& height, const Slide& width, Index channels_in,
                    Index channels_out) {
  return is_describable(height) && is_describable(width) &&
         is_countable({images, height.input, width.input, channels_in}) &&
         is_countable({images, height.output, width.output, channels_out});
}

// Whether an algorithm is a direct sum. The others, Winograd's and the FFT, let a huge or
// non-finite pixel spoil outputs outside its window.
bool sums_plainly(cudnnConvolutionFwdAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_GEMM ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_DIRECT;
}

bool sums_plainly(cudnnConvolutionBwdDataAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_0 ||
         algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
}

bool sums_plainly(cudnnConvolutionBwdFilterAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0 ||
         algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 ||
         algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3;
}

}  // namespace

struct Dnn::Convolution {
  Owned<cudnnTensorDescriptor_t> x;
  Owned<cudnnFilterDescriptor_t> w;
  Owned<cudnnTensorDescriptor_t> y;
  Owned<cudnnConvolutionDescriptor_t> sliding;
};

Dnn::Dnn(const DnnLibrary& library, const Context& context, cudaStream_t stream, bool allow_tf32)
    : dnn_(library),
      handle_(context.own<cudnnHandle_t>(
          [&](auto* handle) { TROUPE_CUDA_CALL(dnn_.cudnnCreate, handle); }, dnn_.cudnnDestroy)),
      allow_tf32_(allow_tf32) {
  use(stream);
}

void Dnn::check(cudnnStatus_t status, const char* call) const {
  if (status != CUDNN_STATUS_SUCCESS) refuse(call, dnn_.cudnnGetErrorString(status));
}

void Dnn::use(cudaStream_t stream) { TROUPE_CUDA_CALL(dnn_.cudnnSetStream, handle_.get(), stream); }

// Descriptors take their dimensions as N, C, H, W, whatever the layout.
Owned<cudnnTensorDescriptor_t> Dnn::describe_images(Index images, Index height, Index width,
                                                    Index channels) const {
  auto descriptor = own<cudnnTensorDescriptor_t>(
      [&](auto* made) { TROUPE_CUDA_CALL(dnn_.cudnnCreateTensorDescriptor, made); },
      dnn_.cudnnDestroyTensorDescriptor);
  TROUPE_CUDA_CALL(dnn_.cudnnSetTensor4dDescriptor, descriptor.get(), CUDNN_TENSOR_NHWC,
                   CUDNN_DATA_FLOAT, narrow(images), narrow(channels), narrow(height),
                   narrow(width));
  return descriptor;
}

Dnn::Convolution Dnn::describe(const device::Convolve& convolve) const {
  const auto& [pass, images, height, width, channels, filters, groups] = convolve;
  Convolution all{
      describe_images(images, height.input, width.input, channels),
      own<cudnnFilterDescriptor_t>(
          [&](auto* made) { TROUPE_CUDA_CALL(dnn_.cudnnCreateFilterDescriptor, made); },
          dnn_.cudnnDestroyFilterDescriptor),
      describe_images(images, height.output, width.output, filters),
      own<cudnnConvolutionDescriptor_t>(
          [&](auto* made) { TROUPE_CUDA_CALL(dnn_.cudnnCreateConvolutionDescriptor, made); },
          dnn_.cudnnDestroyConvolutionDescriptor)};
  // For a filter, NHWC means [K, R, S, C], where C is the channels of one group.
  TROUPE_CUDA_CALL(dnn_.cudnnSetFilter4dDescriptor, all.w.get(), CUDNN_DATA_FLOAT,
                   CUDNN_TENSOR_NHWC, narrow(filters), narrow(channels / groups),
                   narrow(height.size), narrow(width.size));
  TROUPE_CUDA_CALL(dnn_.cudnnSetConvolution2dDescriptor, all.sliding.get(), narrow(height.padding),
                   narrow(width.padding), narrow(height.stride), narrow(width.stride),
                   narrow(height.dilation), narrow(width.dilation), CUDNN_CROSS_CORRELATION,
                   CUDNN_DATA_FLOAT);
  TROUPE_CUDA_CALL(dnn_.cudnnSetConvolutionGroupCount, all.sliding.get(), narrow(groups));
  // The default allows TF32.
  TROUPE_CUDA_CALL(dnn_.cudnnSetConvolutionMathType, all.sliding.get(),
                   allow_tf32_ ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH);
  return all;
}

// Chooses the first suitable algorithm in cuDNN's ranking. The ranking is a heuristic and not a
// measurement, so the choice is the same in every process. The math type that the ranking suggests
// is ignored: the descriptor keeps troupe's, and the query for the workspace size fails if the
// algorithm does not work with it.
template <class Choice, class Rank, class Measure, class Run, class First, class Second, class Out>
std::unique_ptr<Call> Dnn::choose(Rank rank, Measure measure, Run run, const Convolution& all,
                                  First first, Second second, Out out) const {
  std::array<Choice, 32> choices{};
  int count = 0;
  const cudnnStatus_t ranked = rank(handle_.get(), first, second, all.sliding.get(), out,
                                    narrow(choices.size()), &count, choices.data());
  if (CUDNN_STATUS_CATEGORY(ranked) == CUDNN_STATUS_NOT_SUPPORTED) return nullptr;
  check(ranked, "ranking cuDNN's algorithms");
  for (const Choice& choice : std::span(choices).first(count)) {
    std::size_t bytes = 0;
    if (choice.status != CUDNN_STATUS_SUCCESS || choice.determinism != CUDNN_DETERMINISTIC ||
        !sums_plainly(choice.algo) ||
        measure(handle_.get(), first, second, all.sliding.get(), out, choice.algo, &bytes) !=
            CUDNN_STATUS_SUCCESS ||
        bytes > most_workspace_bytes) {
      continue;
    }
    // cuDNN takes the filter first for an input's gradient, and second otherwise.
    constexpr int swap = std::same_as<First, cudnnFilterDescriptor_t> ? 1 : 0;
    const auto call = [=, this, algorithm = choice.algo](const device::Arguments& arguments,
                                                         void* workspace) {
      const Factors factors(f32);
      check(run(handle_.get(), factors.one, first, arguments.in[swap].data, second,
                arguments.in[1 - swap].data, all.sliding.get(), algorithm, workspace, bytes,
                factors.zero, out, arguments.out.data),
            "cuDNN's convolution");
    };
    return std::make_unique<Call>(call, static_cast<Index>(bytes));
  }
  return nullptr;
}

std::unique_ptr<Call> Dnn::prepare(DType dtype, const device::Convolve& convolve) const {
  const auto& [pass, images, height, width, channels, filters, groups] = convolve;
  if (dtype != f32 || !is_describable(images, height, width, channels, filters) ||
      !is_countable({filters, height.size, width.size, channels / groups})) {
    return nullptr;
  }
  const Convolution all = describe(convolve);
  if (pass == device::Convolve::Pass::forward) {
    return choose<cudnnConvolutionFwdAlgoPerf_t>(
        dnn_.cudnnGetConvolutionForwardAlgorithm_v7, dnn_.cudnnGetConvolutionForwardWorkspaceSize,
        dnn_.cudnnConvolutionForward, all, all.x.get(), all.w.get(), all.y.get());
  }
  if (pass == device::Convolve::Pass::input_gradient) {
    return choose<cudnnConvolutionBwdDataAlgoPerf_t>(
        dnn_.cudnnGetConvolutionBackwardDataAlgorithm_v7,
        dnn_.cudnnGetConvolutionBackwardDataWorkspaceSize, dnn_.cudnnConvolutionBackwardData, all,
        all.w.get(), all.y.get(), all.x.get());
  }
  return choose<cudnnConvolutionBwdFilterAlgoPerf_t>(
      dnn_.cudnnGetConvolutionBackwardFilterAlgorithm_v7,
      dnn_.cudnnGetConvolutionBackwardFilterWorkspaceSize, dnn_.cudnnConvolutionBackwardFilter, all,
      all.x.get(), all.y.get(), all.w.get());
}

std::unique_ptr<Call> Dnn::prepare(DType dtype, const device::Pool& pool) const {
  const auto& [height, width, channels, count_padding] = pool.shape;
  if (dtype != f32 || !is_describable(pool.images, height, width, channels, channels) ||
      pool.images > most_pooled_images || height.size * width.size > most_window_elements) {
    return nullptr;
  }
  const auto x = describe_images(pool.images, height.input, width.input, channels);
  const auto y = describe_images(pool.images, height.output, width.output, channels);
  const auto window = own<cudnnPoolingDescriptor_t>(
      [&](auto* made) { TROUPE_CUDA_CALL(dnn_.cudnnCreatePoolingDescriptor, made); },
      dnn_.cudnnDestroyPoolingDescriptor);
  const cudnnPoolingMode_t average = count_padding ? CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING
                                                   : CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING;
  TROUPE_CUDA_CALL(dnn_.cudnnSetPooling2dDescriptor, window.get(),
                   pool.is_average ? average : CUDNN_POOLING_MAX_DETERMINISTIC, CUDNN_PROPAGATE_NAN,
                   narrow(height.size), narrow(width.size), narrow(height.padding),
                   narrow(width.padding), narrow(height.stride), narrow(width.stride));
  return std::make_unique<Call>([=, this](const device::Arguments& arguments, void* /*workspace*/) {
    const Factors factors(f32);
    const void* first = arguments.in[0].data;
    void* out = arguments.out.data;
    if (!pool.is_gradient) {
      TROUPE_CUDA_CALL(dnn_.cudnnPoolingForward, handle_.get(), window.get(), factors.one, x.get(),
                       first, factors.zero, y.get(), out);
      return;
    }
    // The gradient of an average reads neither the pooling's result nor its input, so any memory of
    // the right sizes is passed for them.
    TROUPE_CUDA_CALL(dnn_.cudnnPoolingBackward, handle_.get(), window.get(), factors.one, y.get(),
                     pool.is_average ? first : arguments.in[1].data, y.get(), first, x.get(),
                     pool.is_average ? out : arguments.in[2].data, factors.zero, x.get(), out);
  });
}

}  // namespace troupe::kernels::cuda
