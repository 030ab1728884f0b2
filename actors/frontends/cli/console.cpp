#include "console.hpp"

#include <cstring>
#include <nlohmann/json.hpp>

namespace troupe::cli {

namespace fs = std::filesystem;

std::string shell_path(const fs::path& path) {
  std::string text = fs::absolute(path).lexically_normal();
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::strchr("/._-+", c) != nullptr;
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  return text;
}

nlohmann::ordered_json json_of(const TensorType& type) {
  return {{"dtype", to_string(type.dtype)},
          {"shape", std::vector(type.shape.dims().begin(), type.shape.dims().end())}};
}

void print_result(const std::string& text) {
  if (std::puts(text.c_str()) < 0 || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write the result");
  }
}

void print_json(const nlohmann::ordered_json& object) {
  print_result(object.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace));
}

}  // namespace troupe::cli
