#pragma once

#include <string>

#include "actors/frontends/server/http.hpp"
#include "actors/frontends/server/repository.hpp"

namespace troupe::server {

/// The server's metrics, in Prometheus' text format.
std::string metrics_of(const Repository& repository, const HttpStats& http);

}  // namespace troupe::server
