#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "actors/cluster/transport.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

/// The version is in the name, since the interface is C++.
constexpr const char* mpi_module = "libtroupe-mpi-" TROUPE_VERSION ".so";

std::vector<std::filesystem::path> module_directories(const char* linked) {
  if (const char* chosen = std::getenv("TROUPE_MODULE_DIR"); chosen != nullptr && *chosen != 0)
    return {chosen};
  std::vector<std::filesystem::path> directories;
  std::error_code error;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (!error) directories.push_back(program.parent_path().parent_path() / "lib/troupe");
  if (*linked != 0) directories.emplace_back(linked);
  return directories;
}

OpenTransport* load_mpi_module(const char* linked_directory) {
  std::string tried;
  for (const std::filesystem::path& directory : module_directories(linked_directory)) {
    const std::filesystem::path file = directory / mpi_module;
    tried += (tried.empty() ? "" : " or ") + directory.string();
    if (std::error_code error; !std::filesystem::exists(file, error)) continue;
    // It is never closed: MPI ends with the process. MPI's own plug-ins may need its symbols.
    void* module = ::dlopen(file.c_str(), RTLD_NOW | RTLD_GLOBAL);
    void* entry = module != nullptr ? ::dlsym(module, "troupe_open_mpi") : nullptr;
    if (entry == nullptr) {
      fail(Errc::unavailable, "several ranks need troupe's MPI module, which cannot be loaded: {}",
           ::dlerror());
    }
    return reinterpret_cast<OpenTransport*>(entry);
  }
  fail(Errc::unavailable,
       "several ranks need troupe's MPI module, and there is no {} in {}. Build troupe where MPI "
       "is installed (libopenmpi-dev), or set TROUPE_MODULE_DIR",
       mpi_module, tried);
}

}  // namespace

std::unique_ptr<Transport> open_mpi(std::optional<int> communicator, const char* module_directory) {
  std::string problem;
  std::unique_ptr<Transport> transport(
      load_mpi_module(module_directory)(communicator ? &*communicator : nullptr, &problem));
  if (!transport) fail(Errc::unavailable, "{}", problem);
  return transport;
}

}  // namespace troupe::detail
