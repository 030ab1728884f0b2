#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include <troupe/async.hpp>

// HTTP's content codings. Both directions work in short turns of the event loop.
namespace troupe::server {

enum class Coding : std::uint8_t { identity, gzip, deflate };

std::string_view name_of(Coding coding);
/// Reads the field Content-Encoding. Throws a `Refusal` for any other coding.
Coding content_coding(std::string_view field);
/// The coding that the field Accept-Encoding weighs highest. A tie goes to gzip.
Coding accepted_coding(std::string_view field);

Task<std::string> compress(std::string_view bytes, Coding coding);
/// Takes either coding, and throws a `Refusal` if `bytes` are damaged. As the result grows, it
/// calls `check_size`, which throws to stop it.
Task<std::string> decompress(std::string_view bytes, std::function<void(std::size_t)> check_size);

}  // namespace troupe::server
