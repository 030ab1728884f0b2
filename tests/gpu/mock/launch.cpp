// Kernels. The mock knows one by its name, and runs the same elements on the host.
#include <cxxabi.h>

#include <cstdlib>
#include <limits>
#include <string>
#include <typeinfo>

#include "kernels/device/host.hpp"
#include "tests/gpu/mock/streams.hpp"

namespace troupe::mock {
namespace {

namespace device = kernels::device;

struct KernelEntry {
  DType dtype = f32;
  device::Work (*read_work)(const void* parameter) = nullptr;
};

std::string demangle(const char* name) {
  const std::unique_ptr<char, void (*)(void*)> text(
      abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
  return text ? text.get() : name;
}

struct Catalogue {
  Catalogue() { add_all(static_cast<device::Work*>(nullptr)); }

  template <class... W>
  void add_all(std::variant<W...>* /*work*/) {
    (add(typeid(W), [](const void* work) { return device::Work(*static_cast<const W*>(work)); }),
     ...);
  }

  void add(const std::type_info& work, device::Work (*read_work)(const void*)) {
    for (const DTypeTraits& row : dtype_table) {
      const DType dtype = row.dtype;
      std::string signature = "void troupe::kernels::cuda::each_element<";
      signature.append(demangle(work.name()))
          .append(", ")
          .append(demangle(visit_dtype(dtype, [](auto zero) { return typeid(zero).name(); })))
          .append(is_half(dtype) ? " >(" : ">(")  // The demangler never writes ">>".
          .append(demangle(work.name()))
          .append(", troupe::kernels::device::Arguments, long)");
      by_signature[signature] = {dtype, read_work};
    }
  }

  std::map<std::string, KernelEntry> by_signature;
  std::map<const void*, KernelEntry> by_stub;
};

std::vector<Region> memory_of(const device::Kernel& kernel, const device::Arguments& arguments) {
  std::vector<Region> all;
  const auto add = [&](const void* data, kernels::Index bytes) {
    if (data != nullptr) all.push_back({data, static_cast<std::size_t>(bytes)});
  };
  for (const device::Span& input : arguments.in) add(input.data, input.bytes);
  add(arguments.out.data, arguments.out.bytes);
  add(arguments.refusal, sizeof(device::Refusal));
  if (const auto* descend = std::get_if<device::ApplyOptimizer>(&kernel.work)) {
    kernels::Index begin = 0;
    for (const auto& [state, gradient, end] : descend->parameters) {
      if (begin >= kernel.elements) break;
      const kernels::Index bytes = (end - begin) * size_of(kernel.dtype);
      add(gradient, bytes);
      for (const kernels::Transition& transition : {state.weights, state.first, state.second}) {
        add(transition.before, bytes);
        add(transition.after, bytes);
      }
      begin = end;
    }
  }
  return all;
}

}  // namespace

TROUPE_MOCK cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** parameters,
                                         std::size_t shared_bytes, cudaStream_t stream) {
  const Call call;
  const auto entry = the<Catalogue>().by_stub.find(stub);
  require(entry != the<Catalogue>().by_stub.end(), "that is not a registered `each_element`");
  require(grid.x >= 1 && grid.x <= unsigned{std::numeric_limits<int>::max()} && block.x >= 1 &&
              block.x <= 1024 && shared_bytes <= std::size_t{48} << 10U,
          "the configuration is invalid");
  require(grid.y == 1 && grid.z == 1 && block.y == 1 && block.z == 1,
          "threads that differ only in y or z would do the same elements");
  const device::Kernel kernel{entry->second.dtype, *static_cast<kernels::Index*>(parameters[2]),
                              entry->second.read_work(parameters[0])};
  const auto arguments = *static_cast<device::Arguments*>(parameters[1]);
  return submit(stream,
                {memory_of(kernel, arguments), [=] { device::run_on_host(kernel, arguments); }});
}

// What nvcc's own code calls. Only nvcc may include `crt/host_runtime.h`, which declares these.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): they are NVIDIA's names.

TROUPE_MOCK void** __cudaRegisterFatBinary(void* /*binary*/) { return &the<void*>(); }
TROUPE_MOCK void __cudaRegisterFatBinaryEnd(void** /*binary*/) {}
TROUPE_MOCK void __cudaUnregisterFatBinary(void** /*binary*/) {}
// For managed variables. Only an unoptimised build keeps the reference, and none calls it.
TROUPE_MOCK char __cudaInitModule(void** /*binary*/) { return 0; }

TROUPE_MOCK void __cudaRegisterFunction(void** /*binary*/, const char* stub, char* /*function*/,
                                        const char* name, int /*thread_limit*/, uint3* /*thread*/,
                                        uint3* /*block*/, dim3* /*block_size*/, dim3* /*grid_size*/,
                                        int* /*warp_size*/) {
  const Call call(Needs::nothing);
  auto& [by_signature, by_stub] = the<Catalogue>();
  const auto known = by_signature.find(demangle(name));
  if (known != by_signature.end()) by_stub[stub] = known->second;
}

static cudaError_t refuse_chevrons() {
  require(false, "launches with <<<>>> are not mocked");
  return cudaErrorNotSupported;
}

TROUPE_MOCK cudaError_t __cudaGetKernel(cudaKernel_t* /*kernel*/, const void* /*stub*/) {
  return refuse_chevrons();
}

TROUPE_MOCK cudaError_t __cudaPopCallConfiguration(dim3* /*grid*/, dim3* /*block*/,
                                                   std::size_t* /*shared_bytes*/,
                                                   void* /*stream*/) {
  return refuse_chevrons();
}

TROUPE_MOCK cudaError_t __cudaLaunchKernel(cudaKernel_t /*kernel*/, dim3 /*grid*/, dim3 /*block*/,
                                           void** /*parameters*/, std::size_t /*shared_bytes*/,
                                           cudaStream_t /*stream*/) {
  return refuse_chevrons();
}

// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

}  // namespace troupe::mock
