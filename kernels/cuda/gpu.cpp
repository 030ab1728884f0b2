#include "kernels/cuda/gpu.hpp"

#include <limits>

#include "kernels/cuda/launch.hpp"

namespace troupe::kernels::cuda {
namespace {

using device::Stream;
using Notice = std::function<void(const char* fault)>;

struct Graph final : device::Recording {
  Owned<cudaGraphExec_t> executable;
};

void CUDART_CB deliver(cudaStream_t /*stream*/, cudaError_t status, void* notice) {
  const std::unique_ptr<Notice> done(static_cast<Notice*>(notice));
  // No function of CUDA may be called here, so not `cudaGetErrorString` either.
  if (status == cudaSuccess) return (*done)(nullptr);
  (*done)(("CUDA error " + std::to_string(status)).c_str());
}

/// Whether an allocation succeeded. It returns false if memory ran out, and throws for any other
/// failure.
bool found_room(cudaError_t status, const char* call) {
  if (status != cudaErrorMemoryAllocation) check(status, call);
  if (status != cudaSuccess) cudaGetLastError();
  return status == cudaSuccess;
}

}  // namespace

Gpu::Gpu(int index, bool allow_tf32) : context_(index), allow_tf32_(allow_tf32) {
  const Context::Visit visit(context_);
  event_ = context_.own<cudaEvent_t>(
      [](auto* event) {
        TROUPE_CUDA_CALL(cudaEventCreateWithFlags, event, cudaEventDisableTiming);
      },
      cudaEventDestroy);
  // A pool of our own, so that the host's default pool keeps its settings.
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {.type = cudaMemLocationTypeDevice, .id = index};
  pool_ = context_.own<cudaMemPool_t>(
      [&](auto* pool) { TROUPE_CUDA_CALL(cudaMemPoolCreate, pool, &properties); },
      cudaMemPoolDestroy);
  std::uint64_t kept_bytes = std::numeric_limits<std::uint64_t>::max();
  TROUPE_CUDA_CALL(cudaMemPoolSetAttribute, pool_.get(), cudaMemPoolAttrReleaseThreshold,
                   &kept_bytes);
}

// A non-blocking stream does not synchronise with the default stream, which the host program may be
// using.
Owned<cudaStream_t> Gpu::make_stream() const {
  return context_.own<cudaStream_t>(
      [](auto* stream) {
        TROUPE_CUDA_CALL(cudaStreamCreateWithFlags, stream, cudaStreamNonBlocking);
      },
      cudaStreamDestroy);
}

void* Gpu::allocate(Index bytes) {
  const Context::Visit visit(context_);
  void* memory = nullptr;
  const cudaError_t status =
      cudaMallocFromPoolAsync(&memory, bytes, pool_.get(), handle(Stream::compute));
  return found_room(status, "cudaMallocFromPoolAsync") ? memory : nullptr;
}

void Gpu::free(void* memory) noexcept {
  const Context::Visit visit(context_);
  cudaFreeAsync(memory, handle(Stream::compute));
}

void* Gpu::allocate_pinned(Index bytes) {
  const Context::Visit visit(context_);
  void* memory = nullptr;
  const cudaError_t status = cudaHostAlloc(&memory, bytes, cudaHostAllocDefault);
  return found_room(status, "cudaHostAlloc") ? memory : nullptr;
}

void Gpu::free_pinned(void* memory) noexcept {
  const Context::Visit visit(context_);
  cudaFreeHost(memory);
}

void Gpu::upload(void* to, const void* pinned, Index bytes) {
  const Context::Visit visit(context_);
  TROUPE_CUDA_CALL(cudaMemcpyAsync, to, pinned, bytes, cudaMemcpyHostToDevice,
                   handle(Stream::upload));
}

void Gpu::download(void* pinned, const void* from, Index bytes) {
  const Context::Visit visit(context_);
  TROUPE_CUDA_CALL(cudaMemcpyAsync, pinned, from, bytes, cudaMemcpyDeviceToHost,
                   handle(Stream::download));
}

// A wait applies to the work that the event had captured when the wait was issued, so a single
// event can be reused for every call.
void Gpu::order(Stream earlier, Stream later) {
  const Context::Visit visit(context_);
  TROUPE_CUDA_CALL(cudaEventRecord, event_.get(), handle(earlier));
  TROUPE_CUDA_CALL(cudaStreamWaitEvent, handle(later), event_.get(), cudaEventWaitDefault);
}

// This uses `cudaStreamAddCallback`, because the function of a `cudaLaunchHostFunc` is never called
// once the context has failed.
void Gpu::notify(Notice done) noexcept {
  const Context::Visit visit(context_);
  auto* notice = new Notice(std::move(done));  // NOLINT(bugprone-unhandled-exception-at-new)
  const cudaError_t status = cudaStreamAddCallback(handle(Stream::download), deliver, notice, 0);
  if (status == cudaSuccess) return;
  // Waits so that earlier callbacks are called first. The wait is brief, since a failed context has
  // dropped its work.
  wait_for_streams();
  cudaGetLastError();
  (*std::unique_ptr<Notice>(notice))(cudaGetErrorString(status));
}

std::unique_ptr<device::LibraryCall> Gpu::prepare(const device::Kernel& kernel) {
  if (!is_floating(kernel.dtype)) return nullptr;
  const Context::Visit visit(context_);
  if (const auto* product = std::get_if<device::Multiply>(&kernel.work)) {
    if (!blas_) blas_.emplace(context_, launch_stream_, allow_tf32_);
    return blas_->prepare(kernel.dtype, *product);
  }
  const auto* convolve = std::get_if<device::Convolve>(&kernel.work);
  const auto* pool = std::get_if<device::Pool>(&kernel.work);
  if (convolve == nullptr && pool == nullptr) return nullptr;
  if (!dnn_) {
    const std::optional<DnnLibrary> library = DnnLibrary::load();
    if (!library) return nullptr;
    dnn_.emplace(*library, context_, launch_stream_, allow_tf32_);
  }
  return pool != nullptr ? dnn_->prepare(kernel.dtype, *pool)
                         : dnn_->prepare(kernel.dtype, *convolve);
}

void Gpu::launch(const device::Kernel& kernel, const device::Arguments& arguments,
                 const device::LibraryCall* call, void* workspace) {
  const Context::Visit visit(context_);
  if (call != nullptr) return static_cast<const Call*>(call)->run(arguments, workspace);
  launch_elements(kernel, arguments, launch_stream_);
}

void Gpu::launch_on(cudaStream_t stream) {
  launch_stream_ = stream;
  if (blas_) blas_->use(stream);
  if (dnn_) dnn_->use(stream);
}

std::unique_ptr<device::Recording> Gpu::record(const std::function<void()>& launches) {
  const Context::Visit visit(context_);
  cudaGraph_t captured = nullptr;
  auto graph = std::make_unique<Graph>();
  bool is_capturing = false;
  try {
    launch_on(recording_stream_.get());
    // In the other capture modes, CUDA calls of the host program would fail during the capture.
    TROUPE_CUDA_CALL(cudaStreamBeginCapture, launch_stream_, cudaStreamCaptureModeRelaxed);
    is_capturing = true;
    launches();
    is_capturing = false;
    TROUPE_CUDA_CALL(cudaStreamEndCapture, launch_stream_, &captured);
    graph->executable = context_.own<cudaGraphExec_t>(
        [&](auto* made) { TROUPE_CUDA_CALL(cudaGraphInstantiateWithFlags, made, captured, 0); },
        cudaGraphExecDestroy);
  } catch (...) {  // For example, the host program called `cudaDeviceSynchronize` meanwhile.
    if (is_capturing) cudaStreamEndCapture(launch_stream_, &captured);
    cudaGetLastError();
    graph.reset();
  }
  if (captured != nullptr) cudaGraphDestroy(captured);
  launch_on(handle(Stream::compute));
  return graph;
}

void Gpu::replay(const device::Recording& recording) {
  const Context::Visit visit(context_);
  TROUPE_CUDA_CALL(cudaGraphLaunch, static_cast<const Graph&>(recording).executable.get(),
                   handle(Stream::compute));
}

void Gpu::wait_for_streams() const noexcept {
  const Context::Visit visit(context_);
  for (const auto& stream : streams_) cudaStreamSynchronize(stream.get());
}

// Waits first, because the pool counts freed memory as in use until the host has synchronised with
// the stream that freed it.
void Gpu::trim() noexcept {
  wait_for_streams();
  const Context::Visit visit(context_);
  cudaMemPoolTrimTo(pool_.get(), 0);
}

}  // namespace troupe::kernels::cuda
