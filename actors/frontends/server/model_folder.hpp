#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "actors/frontends/server/model_config.hpp"

// Reads a folder of models in Triton's layout. These functions block.
namespace troupe::server {

/// All that is known of a model before its weights are read.
struct ModelFiles {
  ModelConfig config{};
  std::string config_text{};
  std::map<std::string, std::vector<std::string>> labels{};  ///< By the name of the output.
  std::map<std::int64_t, std::filesystem::path> versions{};  ///< Those that are to be served.
};

/// The names of the folders in `root`, apart from hidden ones.
std::set<std::string> list_models(const std::filesystem::path& root);
/// Reads the folder of one model. `defaults` has its name.
ModelFiles read_model_folder(const std::filesystem::path& folder, ModelConfig defaults);

}  // namespace troupe::server
