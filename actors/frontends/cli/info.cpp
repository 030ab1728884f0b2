#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "setup.hpp"

namespace troupe::cli {

int info(const InfoOptions& options) {
  const Runtime runtime = errors_as_usage([&] { return Runtime({.threads = options.threads}); });
  std::vector<std::string> devices{"cpu"};
  std::string device_lines = devices[0];
  for (const GpuInfo& gpu : runtime.gpus()) {
    devices.push_back(to_string(gpu.device));
    device_lines += fmt::format("\n         {}: {}, {} MiB", devices.back(), printable(gpu.name),
                                gpu.bytes >> 20);
  }
  try {
    if (devices.size() == 1 && !options.json) runtime.memory(Device::cuda());
  } catch (const Error& reason) {
    device_lines += "\n         " + printable(reason.message());
  }
  if (options.json) {
    print_json({{"version", version()},
                {"threads", runtime.threads()},
                {"threads_source", runtime.threads_source()},
                {"isa", runtime.isa()},
                {"devices", devices}});
  } else {
    print_result(fmt::format("version  {}\nthreads  {} (from {})\nisa      {}\ndevices  {}",
                             version(), runtime.threads(), runtime.threads_source(), runtime.isa(),
                             device_lines));
  }
  return done;
}

}  // namespace troupe::cli
