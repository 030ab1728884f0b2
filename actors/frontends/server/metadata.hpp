#pragma once

#include <span>
#include <string>

#include <troupe/snapshot.hpp>

#include "actors/frontends/server/repository.hpp"

// The JSON with which the server describes itself, as the Open Inference Protocol and Triton's
// extensions define it.
namespace troupe::server {

std::string server_metadata();
/// `versions` are all those of `model` that are served.
std::string model_metadata(const ServedModel& model, std::span<const Repository::Model> versions);
std::string model_configuration(const ServedModel& model);
std::string model_statistics(std::span<const Repository::Model> models);
std::string repository_index(std::span<const ModelState> states, bool only_ready);
std::string actor_tree(const ActorSnapshot& root);

}  // namespace troupe::server
