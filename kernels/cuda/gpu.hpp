#pragma once

#include <array>
#include <optional>

#include "kernels/cuda/blas.hpp"
#include "kernels/cuda/dnn.hpp"

namespace troupe::kernels::cuda {

class Gpu final : public device::Backend {
 public:
  Gpu(int index, bool allow_tf32);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu() override { wait_for_streams(); }

  void* allocate(Index bytes) override;
  void free(void* memory) noexcept override;
  void upload(void* to, const void* pinned, Index bytes) override;
  void download(void* pinned, const void* from, Index bytes) override;
  void launch(const device::Kernel& kernel, const device::Arguments& arguments,
              const device::LibraryCall* call, void* workspace) override;
  void replay(const device::Recording& recording) override;
  void order(device::Stream earlier, device::Stream later) override;
  void notify(std::function<void(const char* fault)> done) noexcept override;
  void* allocate_pinned(Index bytes) override;
  void free_pinned(void* memory) noexcept override;
  std::unique_ptr<device::LibraryCall> prepare(const device::Kernel& kernel) override;
  std::unique_ptr<device::Recording> record(const std::function<void()>& launches) override;
  void trim() noexcept override;

 private:
  Owned<cudaStream_t> make_stream() const;
  cudaStream_t handle(device::Stream stream) const {
    return streams_.at(static_cast<std::size_t>(stream)).get();
  }
  void launch_on(cudaStream_t stream);
  void wait_for_streams() const noexcept;

  Context context_;
  bool allow_tf32_;
  std::array<Owned<cudaStream_t>, 3> streams_{make_stream(), make_stream(), make_stream()};
  // Recording has its own stream. On the compute stream, it would also capture other threads'
  // allocations and frees.
  Owned<cudaStream_t> recording_stream_ = make_stream();
  cudaStream_t launch_stream_ = handle(device::Stream::compute);
  Owned<cudaEvent_t> event_;
  Owned<cudaMemPool_t> pool_;
  // Each library is initialised when it is first needed.
  std::optional<Blas> blas_;
  std::optional<Dnn> dnn_;
};

}  // namespace troupe::kernels::cuda
