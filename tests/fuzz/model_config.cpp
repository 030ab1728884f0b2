#include "actors/frontends/server/model_config.hpp"

#include "tests/fuzz/target.hpp"

namespace troupe::fuzz {
namespace {

void read_model_config(std::string_view text) {
  const server::ModelConfig config = server::parse_model_config(text, {.name = "net"});
  const std::filesystem::path file = std::filesystem::path(config.file).lexically_normal();
  check(file.is_relative() && *file.begin() != "..", "the model's file is inside its folder");
  check(!config.versions.choose({1, 2, 3}).empty(), "a policy chooses a version, or throws");
}

const Target model_config_target("model_config", read_model_config);

}  // namespace
}  // namespace troupe::fuzz
