#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include <troupe/shape.hpp>

// What the commands print.
namespace troupe::cli {

/// The absolute path, quoted if a shell would need that.
std::string shell_path(const std::filesystem::path& path);
/// `text`, with a question mark for each character that a terminal would act on.
std::string printable(std::string text);
nlohmann::ordered_json json_of(const TensorType& type);
void print_result(const std::string& text);
void print_json(const nlohmann::ordered_json& object);

}  // namespace troupe::cli
