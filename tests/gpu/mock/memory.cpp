// The runtime's allocations, pools and copies.
#include "tests/gpu/mock/memory.hpp"

#include <cstdlib>
#include <cstring>

#include "tests/gpu/mock/graphs.hpp"

namespace troupe::mock {
namespace {

constexpr std::size_t alignment = 256;
constexpr int nan_byte = 0xFF;
// A stream that has this much memory waiting to be freed is made to run, so that it cannot pile up.
constexpr std::size_t most_departing_bytes = device_bytes / 16;

enum class Source : std::uint8_t { pinned, device, pool };

struct Block {
  std::size_t bytes = 0;
  Source source = Source::device;
  Progress allocation;
  Progress uses;
};

struct MemoryPool {};

struct Heap {
  std::map<void*, Block, std::less<>> blocks;  // A block leaves once it is given to a free.
  std::size_t pinned_bytes = 0;
  std::size_t taken_bytes = 0;                           // Of the device, departing ones included.
  std::map<const Stream*, std::size_t> departing_bytes;  // Only their own stream can reuse them.

  std::size_t& count(Source source) {
    return source == Source::pinned ? pinned_bytes : taken_bytes;
  }
};

Block& find_block(const Region& region) {
  auto& blocks = the<Heap>().blocks;
  const char* complaint = region.is_on_host ? "the host's side is not within pinned memory"
                                            : "memory is not within an allocation of the device";
  auto after = blocks.upper_bound(region.data);
  require(after != blocks.begin(), complaint);
  auto& [start, block] = *--after;
  const std::size_t offset =
      reinterpret_cast<std::uintptr_t>(region.data) - reinterpret_cast<std::uintptr_t>(start);
  require(offset <= block.bytes && region.bytes <= block.bytes - offset &&
              (block.source == Source::pinned) == region.is_on_host,
          complaint);
  return block;
}

cudaError_t allocate(void** memory, std::size_t bytes, Source source, Stream* stream = nullptr) {
  if (const cudaError_t status = check_unsafe_call()) return status;
  Heap& heap = the<Heap>();
  *memory = nullptr;
  if (bytes == 0) return cudaSuccess;
  const std::size_t taken = heap.count(source) - heap.departing_bytes[stream];
  if (bytes > device_bytes || taken + bytes > device_bytes) return noted(cudaErrorMemoryAllocation);
  require(::posix_memalign(memory, alignment, bytes) == 0, "the host is out of memory");
  std::memset(*memory, nan_byte, bytes);
  heap.count(source) += bytes;
  Block& block = heap.blocks[*memory] = {.bytes = bytes, .source = source};
  if (stream != nullptr) block.allocation[stream] = append(*stream, nullptr);
  return cudaSuccess;
}

Block take_block(void* memory, Source source) {
  auto taken = the<Heap>().blocks.extract(memory);
  require(!taken.empty() && taken.mapped().source == source,
          "the memory is freed already, or is not from the matching allocator");
  return std::move(taken.mapped());
}

cudaError_t free_once_idle(void* memory, Source source) {
  if (memory == nullptr) return cudaSuccess;
  if (const cudaError_t status = check_unsafe_call()) return status;
  const Block block = take_block(memory, source);
  wait_for_device();
  the<Heap>().count(source) -= block.bytes;
  std::free(memory);
  return cudaSuccess;
}

Work copy_work(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  require(kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToHost ||
              kind == cudaMemcpyDeviceToDevice,
          "that kind of copy is not mocked");
  return {
      {{to, bytes, kind == cudaMemcpyDeviceToHost}, {from, bytes, kind == cudaMemcpyHostToDevice}},
      [=] {
        if (bytes > 0) std::memcpy(to, from, bytes);
      }};
}

}  // namespace

void require_allocated(const Region& region) {
  if (region.bytes > 0) find_block(region);
}

void note_use(const Region& region, Stream& stream, std::uint64_t step) {
  if (region.bytes == 0) return;
  Block& block = find_block(region);
  require(precedes(block.allocation, stream), "the stream is not ordered after the allocation");
  block.uses[&stream] = step;
}

void free_all_memory() {
  Heap& heap = the<Heap>();
  for (const auto& [memory, block] : heap.blocks) {
    heap.count(block.source) -= block.bytes;
    std::free(memory);
  }
  heap.blocks.clear();
}

TROUPE_MOCK cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  const Call call(Needs::context);
  return allocate(memory, bytes, Source::device);
}

TROUPE_MOCK cudaError_t cudaFree(void* memory) {
  const Call call(Needs::context);
  return free_once_idle(memory, Source::device);
}

TROUPE_MOCK cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned flags) {
  const Call call;
  require(flags == cudaHostAllocDefault, "flags are not mocked");
  return allocate(memory, bytes, Source::pinned);
}

TROUPE_MOCK cudaError_t cudaFreeHost(void* memory) {
  const Call call;
  return free_once_idle(memory, Source::pinned);
}

TROUPE_MOCK cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  const Call call;
  require(properties->allocType == cudaMemAllocationTypePinned &&
              properties->location.type == cudaMemLocationTypeDevice &&
              properties->location.id == 0,
          "a pool must be of pinned memory on the device");
  create<MemoryPool>(pool);
  return cudaSuccess;
}

TROUPE_MOCK cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  const Call call;
  destroy<MemoryPool>(pool);
  return cudaSuccess;
}

// A mock pool keeps no free memory, so these two have nothing to do.
TROUPE_MOCK cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr which,
                                                void* value) {
  const Call call;
  find<MemoryPool>(pool);
  require(which == cudaMemPoolAttrReleaseThreshold && value != nullptr,
          "the value is null, or that attribute is not mocked");
  return cudaSuccess;
}

TROUPE_MOCK cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, std::size_t /*kept_bytes*/) {
  const Call call;
  find<MemoryPool>(pool);
  return cudaSuccess;
}

TROUPE_MOCK cudaError_t cudaMallocFromPoolAsync(void** memory, std::size_t bytes,
                                                cudaMemPool_t pool, cudaStream_t stream) {
  const Call call;
  find<MemoryPool>(pool);
  return allocate(memory, bytes, Source::pool, &find_running_stream(stream));
}

TROUPE_MOCK cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  const Call call;
  Stream* running = &find_running_stream(stream);
  if (memory == nullptr) return cudaSuccess;
  const Block block = take_block(memory, Source::pool);
  require(precedes(block.allocation, *running) && precedes(block.uses, *running),
          "another stream may still use the memory");
  append(*running, [=, bytes = block.bytes] {
    std::free(memory);
    const std::lock_guard lock(the<std::mutex>());
    the<Heap>().taken_bytes -= bytes;
    the<Heap>().departing_bytes[running] -= bytes;
  });
  std::size_t& departing = the<Heap>().departing_bytes[running];
  departing += block.bytes;
  if (departing > most_departing_bytes) hurry(*running);
  return cudaSuccess;
}

// CUDA takes pageable memory too, but then the call may block.
TROUPE_MOCK cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes,
                                        cudaMemcpyKind kind, cudaStream_t stream) {
  const Call call;
  return submit(stream, copy_work(to, from, bytes, kind));
}

TROUPE_MOCK cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes,
                                   cudaMemcpyKind kind) {
  const Call call(Needs::context);
  if (const cudaError_t status = check_unsafe_call()) return status;
  Work work = copy_work(to, from, bytes, kind);
  std::erase_if(work.memory, [](const Region& region) { return region.is_on_host; });
  submit(nullptr, std::move(work));
  wait_for(find_stream(nullptr));
  return cudaSuccess;
}

}  // namespace troupe::mock
