#include "actors/runtime/modules.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

std::vector<std::filesystem::path> module_directories(const std::string& linked) {
  if (const char* chosen = std::getenv("TROUPE_MODULE_DIR"); chosen != nullptr && *chosen != 0)
    return {chosen};
  std::vector<std::filesystem::path> directories;
  std::error_code error;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (!error) directories.push_back(program.parent_path().parent_path() / "lib/troupe");
  // troupe may be part of a shared library, as it is of Python's extension module.
  if (Dl_info holder{}; ::dladdr(reinterpret_cast<void*>(&module_directories), &holder) != 0 &&
                        std::string_view(holder.dli_fname).ends_with(".so"))
    directories.push_back(std::filesystem::path(holder.dli_fname).parent_path() / "lib/troupe");
  if (!linked.empty()) directories.emplace_back(linked);
  return directories;
}

}  // namespace

void* load_module(const Module& module, const std::string& linked_directory) {
  // The interface is C++ and may change with any version, so the version is in the file's name.
  const std::string name = fmt::format("libtroupe-{}-" TROUPE_VERSION ".so", module.name);
  std::string tried;
  for (const std::filesystem::path& directory : module_directories(linked_directory)) {
    const std::filesystem::path file = directory / name;
    tried += (tried.empty() ? "" : " or ") + directory.string();
    if (std::error_code error; !std::filesystem::exists(file, error)) continue;
    void* library =
        ::dlopen(file.c_str(), RTLD_NOW | (module.shares_symbols ? RTLD_GLOBAL : RTLD_LOCAL));
    if (void* entry = library != nullptr ? ::dlsym(library, module.symbol) : nullptr) return entry;
    fail(Errc::unavailable, "{}, which cannot be loaded: {}", module.need, ::dlerror());
  }
  fail(Errc::unavailable,
       "{}, and there is no {} in {}. Build troupe where {} is installed, or set TROUPE_MODULE_DIR",
       module.need, name, tried, module.remedy);
}

}  // namespace troupe::detail
