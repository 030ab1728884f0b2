#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <troupe/signature.hpp>

// The bodies of the routes other than `infer`.
namespace troupe::server {

/// Whether a request to load a model sets the parameter `force`. `body` may be empty.
bool is_forced_load(std::string_view body);

std::string server_metadata();
std::string model_metadata(const std::string& model, const std::vector<Port>& inputs,
                           const std::vector<Port>& outputs);

}  // namespace troupe::server
