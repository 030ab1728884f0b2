#pragma once

#include <boost/beast/http/status.hpp>
#include <stdexcept>
#include <string>

namespace troupe::server {

/// Thrown for a request that the transport answers by itself, without calling the handler.
struct Refusal : std::runtime_error {
  Refusal(boost::beast::http::status code, const std::string& cause)
      : std::runtime_error(cause), status(code) {}

  boost::beast::http::status status;
};

}  // namespace troupe::server
