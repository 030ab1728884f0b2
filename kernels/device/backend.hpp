#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/device/kernel.hpp"

namespace troupe::kernels::device {

/// A queue of work that a device does in order, some time after it is given. Work on different
/// streams overlaps, unless `Backend::order` says otherwise.
enum class Stream : std::uint8_t { upload, compute, download };

/// A prepared call of a library, such as cuBLAS, that runs one kernel.
struct LibraryCall {
  virtual ~LibraryCall() = default;

  Index workspace_bytes = 0;
};

/// A sequence of launches that can be replayed as one command, on the same memory. On a GPU it is a
/// CUDA graph.
struct Recording {
  virtual ~Recording() = default;
};

/// One device: a GPU, or the test kit's simulation of one. It must outlive every allocation, call
/// and recording that it has made. Failures are thrown as `std::runtime_error`.
class Backend {
 public:
  /// Memory is aligned to this many bytes.
  static constexpr Index alignment = 256;

  virtual ~Backend() = default;

  // `allocate` and `free` may be called from any thread at any time. Both take effect in the order
  // of the compute stream. Another stream that uses the memory must be ordered after the
  // allocation, and must have finished before the `free`.

  /// Allocates from a pool. `bytes` must be at least 1. Gives null if there is no room.
  virtual void* allocate(Index bytes) = 0;
  virtual void free(void* memory) noexcept = 0;

  // All the other functions are for one thread at a time. Those in this section only add work to a
  // stream, and return at once.

  virtual void upload(void* to, const void* pinned, Index bytes) = 0;
  virtual void download(void* pinned, const void* from, Index bytes) = 0;
  /// Launches on the compute stream. `call` is what `prepare` gave for the kernel, and `workspace`
  /// must have the room that the call asks for.
  virtual void launch(const Kernel& kernel, const Arguments& arguments, const LibraryCall* call,
                      void* workspace) = 0;
  virtual void replay(const Recording& recording) = 0;
  /// Makes the work that is added to `later` from now on wait for the work that is already in
  /// `earlier`.
  virtual void order(Stream earlier, Stream later) = 0;
  /// Calls `done` exactly once: when the download stream has finished the work that is in it now,
  /// or when the device has failed for good. `fault` says why it failed, and is null on success.
  /// `done` may run on a thread of the driver, so it must be brief, must not throw, and must
  /// neither use the back end nor destroy anything that the back end made.
  virtual void notify(std::function<void(const char* fault)> done) noexcept = 0;

  // The functions below may block. So may a kernel's first launch, and any launch while a few
  // hundred earlier ones are still waiting for the device.

  /// Allocates page-locked host memory, which asynchronous copies need. Gives null if there is no
  /// room.
  virtual void* allocate_pinned(Index bytes) = 0;
  virtual void free_pinned(void* memory) noexcept = 0;
  /// Prepares a library call for `kernel`. Gives null if no library takes it, and it is then run by
  /// the code in elements.hpp.
  virtual std::unique_ptr<LibraryCall> prepare(const Kernel& kernel) = 0;
  /// Calls `launches`, and records the launches that it makes without running them. Each of those
  /// kernels must have run before. Gives null if they cannot be recorded.
  virtual std::unique_ptr<Recording> record(const std::function<void()>& launches) = 0;
  /// Gives the pool's free memory back to the driver. Call it only after every `notify` has called
  /// its `done`. It waits until those calls have returned.
  virtual void trim() noexcept = 0;
};

struct Description {
  std::string name;
  Index bytes = 0;
};

/// What the CUDA module offers. It may be used from any thread, and its functions may block.
class Driver {
 public:
  virtual std::vector<Description> devices() const = 0;
  /// With `allow_tf32`, products and convolutions of f32 may round their operands to TF32.
  virtual std::unique_ptr<Backend> open(int index, bool allow_tf32) const = 0;

 protected:
  ~Driver() = default;
};

/// The module's one symbol, `troupe_cuda_driver`.
using FindDriver = const Driver*() noexcept;

}  // namespace troupe::kernels::device
