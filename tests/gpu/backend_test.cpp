#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <future>
#include <random>

#include "kernels/device/host.hpp"
#include "tests/gpu/driver.hpp"

namespace troupe::test::backend_trials {

using kernels::Index;
using kernels::Slide;
using kernels::device::Arguments;
using kernels::device::Backend;
using kernels::device::Convolve;
using kernels::device::Kernel;
using kernels::device::Multiply;
using kernels::device::Pool;
using kernels::device::Span;
using kernels::device::Stream;
using Numbers = std::vector<double>;
using Bytes = std::vector<std::byte>;

Bytes encode(DType dtype, const Numbers& numbers) {
  return visit_dtype(dtype, [&]<class T>(T /*zero*/) {
    Bytes bytes(numbers.size() * sizeof(T));
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      const auto number = static_cast<T>(numbers[i]);
      std::memcpy(&bytes[i * sizeof(T)], &number, sizeof(T));
    }
    return bytes;
  });
}

Numbers decode(DType dtype, const void* bytes, Index count) {
  return visit_dtype(dtype, [&]<class T>(T /*zero*/) {
    return Numbers(static_cast<const T*>(bytes), static_cast<const T*>(bytes) + count);
  });
}

/// Between -1 and 1, with all the bits of a double, so that rounding to TF32 shows.
Numbers noise(Index count, unsigned seed) {
  std::mt19937 random(seed);
  Numbers numbers(count);
  for (double& number : numbers) number = std::uniform_real_distribution(-1.0, 1.0)(random);
  return numbers;
}

/// A kernel and its inputs.
struct KernelCase {
  std::string name;
  Kernel kernel;
  std::vector<Numbers> inputs;

  Numbers on_host() const {
    std::vector<Bytes> stored;
    stored.reserve(inputs.size());
    Arguments arguments;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      Bytes& bytes = stored.emplace_back(encode(kernel.dtype, inputs[i]));
      arguments.in.at(i) = {bytes.data(), std::ssize(bytes)};
    }
    Bytes result(kernel.elements * size_of(kernel.dtype));
    arguments.out = {result.data(), std::ssize(result)};
    run_on_host(kernel, arguments);
    return decode(kernel.dtype, result.data(), kernel.elements);
  }
};

KernelCase product_trial(std::string name, DType dtype, const Multiply& product) {
  const Index later = product.batch - 1;
  return {std::move(name),
          {dtype, product.batch * product.rows * product.columns, product},
          {noise((later * product.a_stride) + (product.rows * product.depth), 1),
           noise((later * product.b_stride) + (product.depth * product.columns), 2)}};
}

std::vector<KernelCase> product_trials() {
  const std::vector<std::pair<std::string, Multiply>> shapes{
      {"single", {.rows = 5, .columns = 7, .depth = 3}},
      {"one row", {.rows = 1, .columns = 4, .depth = 9}},
      {"one column", {.rows = 6, .columns = 1, .depth = 2}},
      {"batch", {.batch = 3, .rows = 4, .columns = 2, .depth = 5, .a_stride = 20, .b_stride = 10}},
      {"repeated a", {.batch = 3, .rows = 4, .columns = 2, .depth = 5, .b_stride = 10}},
      {"repeated b", {.batch = 3, .rows = 4, .columns = 2, .depth = 5, .a_stride = 20}}};
  std::vector<KernelCase> all;
  for (auto [name, product] : shapes) {
    for (const std::string operations : {"NN", "NT", "TN", "TT"}) {
      product.transpose_a = operations[0] == 'T';
      product.transpose_b = operations[1] == 'T';
      for (const DType dtype : {f32, f64}) {
        const auto label = testing::Message()
                           << name << ' ' << operations << ' ' << to_string(dtype);
        all.push_back(product_trial(label.GetString(), dtype, product));
      }
    }
  }
  return all;
}

Slide slide(Index input, Index size, Index stride = 1, Index padding = 0, Index dilation = 1) {
  const Index output = ((input + (2 * padding) - ((size - 1) * dilation) - 1) / stride) + 1;
  return {input, output, size, stride, dilation, padding};
}

/// A convolution's three passes: its result, and the gradients of its image and its filter.
std::vector<KernelCase> passes_of(const std::string& name, Index images, Slide height, Slide width,
                                  Index channels, Index filters, Index groups = 1) {
  using enum Convolve::Pass;
  const Numbers x = noise(images * height.input * width.input * channels, 3);
  const Numbers w = noise(filters * height.size * width.size * channels / groups, 4);
  const Numbers y = noise(images * height.output * width.output * filters, 5);
  const auto kernel = [&](Convolve::Pass pass, const Numbers& result) {
    return Kernel{f32, std::ssize(result),
                  Convolve{pass, images, height, width, channels, filters, groups}};
  };
  return {{name + " forward", kernel(forward, y), {x, w}},
          {name + " input gradient", kernel(input_gradient, x), {y, w}},
          {name + " filter gradient", kernel(filter_gradient, w), {x, y}}};
}

std::vector<KernelCase> convolution_trials() {
  std::vector<KernelCase> all;
  for (const auto& passes :
       {passes_of("plain", 2, slide(6, 3), slide(6, 3), 3, 4),
        passes_of("oblong", 2, slide(7, 2), slide(5, 3), 4, 5),
        passes_of("strided", 3, slide(8, 3, 2), slide(9, 2, 3), 2, 3),
        passes_of("padded", 2, slide(5, 3, 1, 1), slide(6, 5, 1, 2), 3, 2),
        passes_of("dilated", 2, slide(9, 3, 1, 1, 2), slide(8, 2, 1, 0, 3), 2, 4),
        passes_of("grouped", 2, slide(5, 3, 2, 1), slide(6, 2), 6, 4, 2),
        passes_of("depthwise", 2, slide(5, 3, 1, 1), slide(4, 3, 1, 1), 4, 4, 4)}) {
    all.insert(all.end(), passes.begin(), passes.end());
  }
  return all;
}

/// A pooling and its gradient.
std::vector<KernelCase> directions_of(const std::string& name, Pool pool, bool has_ties = false) {
  const auto& [height, width, channels, count_padding] = pool.shape;
  Numbers x = noise(pool.images * height.input * width.input * channels, 6);
  // Ties are negative, so that padding would win if it counted as 0.
  for (double& number : x) number = has_ties ? std::floor(number) - 1 : number;
  const Numbers dy = noise(pool.images * height.output * width.output * channels, 7);
  const KernelCase forward{name, {f32, std::ssize(dy), pool}, {x}};
  pool.is_gradient = true;
  KernelCase backward{name + " gradient", {f32, std::ssize(x), pool}, {dy}};
  if (!pool.is_average) backward.inputs = {dy, forward.on_host(), x};
  return {forward, backward};
}

std::vector<KernelCase> pooling_trials() {
  const kernels::Pooling tiled{slide(6, 2, 2), slide(7, 3, 3), 3};
  const kernels::Pooling overlapping{slide(7, 3, 2, 1), slide(5, 2, 1, 1), 2};
  kernels::Pooling counted = overlapping;
  counted.count_padding = true;
  std::vector<KernelCase> all;
  for (const auto& both :
       {directions_of("tiled max", {tiled, 2}), directions_of("overlapping max", {overlapping, 2}),
        directions_of("tiled ties", {tiled, 2}, true),
        directions_of("overlapping ties", {overlapping, 2}, true),
        directions_of("tiled average", {tiled, 2, true}),
        directions_of("overlapping average", {overlapping, 2, true}),
        directions_of("average with padding", {counted, 2, true})}) {
    all.insert(all.end(), both.begin(), both.end());
  }
  return all;
}

/// Waits for all that the compute and download streams have been given.
void finish(Backend& backend) {
  const auto fault = std::make_shared<std::promise<std::string>>();
  auto answer = fault->get_future();
  backend.order(Stream::compute, Stream::download);
  backend.notify([fault](const char* why) { fault->set_value(why != nullptr ? why : ""); });
  EXPECT_EQ(answer.get(), "");
}

/// A case whose inputs have been uploaded to the device.
class UploadedCase {
 public:
  UploadedCase(Backend& backend, KernelCase trial)
      : backend_(backend), trial_(std::move(trial)), call_(backend.prepare(trial_.kernel)) {
    const Index size = size_of(trial_.kernel.dtype);
    for (std::size_t i = 0; i < trial_.inputs.size(); ++i)
      arguments_.in.at(i) = allocate(std::ssize(trial_.inputs[i]) * size);
    arguments_.out = allocate(trial_.kernel.elements * size);
    if (call_) workspace_ = allocate(call_->workspace_bytes).data;
    upload_inputs();
  }

  bool is_taken_by_library() const { return call_ != nullptr; }
  void launch() const { backend_.launch(trial_.kernel, arguments_, call_.get(), workspace_); }

  /// Doubles the inputs. A pooling's stored maxima then still match its image, which its gradient
  /// needs.
  void double_inputs() {
    for (Numbers& input : trial_.inputs) {
      for (double& number : input) number *= 2;
    }
    upload_inputs();
  }

  Numbers result() const {
    const auto pinned = pin(arguments_.out.bytes);
    backend_.order(Stream::compute, Stream::download);
    backend_.download(pinned.get(), arguments_.out.data, arguments_.out.bytes);
    finish(backend_);
    return decode(trial_.kernel.dtype, pinned.get(), trial_.kernel.elements);
  }

  void expect_host_result() const {
    const double tolerance = trial_.kernel.dtype == f64 ? 1e-12 : 1e-4;
    EXPECT_THAT(result(), testing::Pointwise(testing::DoubleNear(tolerance), trial_.on_host()))
        << trial_.name;
  }

 private:
  Span allocate(Index bytes) {
    if (bytes == 0) return {};
    memory_.emplace_back(backend_.allocate(bytes), [&on = backend_](void* at) { on.free(at); });
    return {memory_.back().get(), bytes};
  }

  std::shared_ptr<void> pin(Index bytes) const {
    return {backend_.allocate_pinned(bytes), [&on = backend_](void* at) { on.free_pinned(at); }};
  }

  void upload_inputs() const {
    std::vector<std::shared_ptr<void>> pinned;
    backend_.order(Stream::compute, Stream::upload);
    for (std::size_t i = 0; i < trial_.inputs.size(); ++i) {
      const Bytes bytes = encode(trial_.kernel.dtype, trial_.inputs[i]);
      if (bytes.empty()) continue;
      void* staged = pinned.emplace_back(pin(std::ssize(bytes))).get();
      std::memcpy(staged, bytes.data(), bytes.size());
      backend_.upload(arguments_.in.at(i).data, staged, std::ssize(bytes));
    }
    backend_.order(Stream::upload, Stream::compute);
    finish(backend_);
  }

  Backend& backend_;
  KernelCase trial_;
  std::unique_ptr<kernels::device::LibraryCall> call_;
  std::vector<std::shared_ptr<void>> memory_;
  Arguments arguments_;
  void* workspace_ = nullptr;
};

class GpuBackend : public testing::Test {
 protected:
  void SetUp() override {
    if (cuda_driver() == nullptr) GTEST_SKIP() << "There is no GPU.";
    description = cuda_driver()->devices().front();
    backend = cuda_driver()->open(0, /*allow_tf32=*/false);
  }

  bool has_cudnn() const { return !description.name.ends_with("(without cuDNN)"); }

  void expect_host_results(const std::vector<KernelCase>& trials, bool from_library = true) const {
    for (const KernelCase& trial : trials) {
      const UploadedCase loaded(*backend, trial);
      EXPECT_EQ(loaded.is_taken_by_library(), from_library) << trial.name;
      loaded.launch();
      loaded.expect_host_result();
    }
  }

  kernels::device::Description description;
  std::unique_ptr<Backend> backend;
};

TEST_F(GpuBackend, CublasMultipliesAsTheHostDoes) { expect_host_results(product_trials()); }

TEST_F(GpuBackend, CudnnConvolvesAsTheHostDoes) {
  if (!has_cudnn()) GTEST_SKIP() << "There is no cuDNN.";
  expect_host_results(convolution_trials());
}

TEST_F(GpuBackend, CudnnPoolsAsTheHostDoes) {
  if (!has_cudnn()) GTEST_SKIP() << "There is no cuDNN.";
  expect_host_results(pooling_trials());
}

TEST_F(GpuBackend, WhatNoLibraryTakesRunsAsElements) {
  const Slide overhanging{.input = 5, .output = 3, .size = 2, .stride = 2};
  const Slide leaping = slide(3, 2, Index{1} << 32);
  for (const auto& trials : {
           {product_trial("no depth", f32, {.rows = 2, .columns = 3, .depth = 0})},
           {passes_of("no images", 0, slide(4, 3), slide(4, 3), 2, 2).back()},
           passes_of("huge stride", 2, leaping, leaping, 2, 2),
           directions_of("overhang", {{overhanging, overhanging, 2}, 2}),
           directions_of("many images", {{slide(1, 1), slide(2, 2), 1}, 65536}),
           directions_of("wide window", {{slide(1, 1), slide(1100, 1100), 1}, 1}),
       }) {
    expect_host_results(trials, /*from_library=*/false);
  }
}

TEST_F(GpuBackend, Tf32IsOnlyUsedIfAllowed) {
  // Large and aligned enough for tensor cores. TF32 would round each operand to 1.
  constexpr double operand = 1 + 0x1p-12;
  constexpr double terms = 64;
  std::vector<KernelCase> trials{
      product_trial("product", f32, {.rows = 64, .columns = 64, .depth = 64})};
  if (has_cudnn())
    std::ranges::copy(passes_of("convolution", 1, slide(8, 1), slide(8, 1), 64, 64),
                      std::back_inserter(trials));
  const auto lenient = cuda_driver()->open(0, /*allow_tf32=*/true);
  for (KernelCase& trial : trials) {
    for (Numbers& input : trial.inputs) std::ranges::fill(input, operand);
    const UploadedCase exact(*backend, trial);
    exact.launch();
    EXPECT_THAT(exact.result(), testing::Each(testing::DoubleNear(terms * operand * operand, 1e-3)))
        << trial.name;
    const UploadedCase rounded(*lenient, trial);
    rounded.launch();
    // A real library is free to stay exact.
    const double tolerance = description.name == "Mock GPU" ? 0 : 0.04;
    EXPECT_THAT(rounded.result(), testing::Each(testing::DoubleNear(terms, tolerance)))
        << trial.name;
  }
}

TEST_F(GpuBackend, ConvolutionsGiveTheSameBitsEveryTime) {
  for (const KernelCase& trial : convolution_trials()) {
    const UploadedCase loaded(*backend, trial);
    loaded.launch();
    const Numbers first = loaded.result();
    loaded.launch();
    EXPECT_EQ(loaded.result(), first) << trial.name;
  }
}

TEST_F(GpuBackend, ARecordingRunsOnlyWhenReplayed) {
  const KernelCase elements{
      "exp", {f32, 1000, kernels::device::Map{kernels::Unary::exp}}, {noise(1000, 8)}};
  std::vector<UploadedCase> all;
  for (const auto& trials :
       {product_trials(), convolution_trials(), pooling_trials(), {elements}}) {
    for (const KernelCase& trial : trials) all.emplace_back(*backend, trial);
  }
  const auto launch_all = [&] {
    for (const UploadedCase& loaded : all) loaded.launch();
  };
  launch_all();
  std::vector<Numbers> before;
  for (UploadedCase& loaded : all) {
    before.push_back(loaded.result());
    loaded.double_inputs();
  }

  const auto recording = backend->record(launch_all);
  ASSERT_NE(recording, nullptr);
  for (std::size_t i = 0; i < all.size(); ++i) EXPECT_EQ(all[i].result(), before[i]);
  backend->replay(*recording);
  backend->replay(*recording);
  for (const UploadedCase& loaded : all) loaded.expect_host_result();
}

TEST_F(GpuBackend, AFailedRecordingLeavesTheDeviceUsable) {
  UploadedCase loaded(*backend, product_trials().front());
  loaded.launch();
  const auto give_up = [&] {
    loaded.launch();
    throw std::runtime_error("no more");
  };
  EXPECT_EQ(backend->record(give_up), nullptr);
  loaded.double_inputs();
  loaded.launch();
  loaded.expect_host_result();
}

TEST_F(GpuBackend, RunningOutOfMemoryLeavesTheDeviceUsable) {
  EXPECT_EQ(backend->allocate(2 * description.bytes), nullptr);
  backend->trim();
  expect_host_results({product_trials().front()});
}

}  // namespace troupe::test::backend_trials
