#include <cmath>
#include <protozero/pbf_writer.hpp>

#include "io/events/event.hpp"
#include "io/files/checks.hpp"

// Field numbers are from the HParams plugin's plugin_data.proto and api.proto, and from protobuf's
// struct.proto.
namespace troupe::detail {
namespace {

using protozero::pbf_writer;
using Hyperparameter = decltype(HyperparametersEvent::values)::mapped_type;

std::string checked_name(const std::string& name) {
  if (name.empty() || !is_utf8(name))
    fail(Errc::invalid_argument,
         "a hyper-parameter's or metric's name must be UTF-8, and not empty");
  return name;
}

/// TensorBoard sends its table as JSON, which has only finite numbers. The others become text.
Hyperparameter fit_for_json(const Hyperparameter& value) {
  const auto* number = std::get_if<double>(&value);
  if (number == nullptr || std::isfinite(*number)) return value;
  return fmt::format("{}", *number);
}

}  // namespace

std::string encode_experiment(const HyperparametersEvent& event) {
  constexpr int experiment = 2, hparam_infos = 4, metric_infos = 5, name = 1, type = 4, tag = 2;
  constexpr std::array data_types{2, 3, 1};  // For bool, double and string.
  std::string data;
  pbf_writer message(data);
  pbf_writer columns(message, experiment);
  for (const auto& [key, value] : event.values) {
    pbf_writer info(columns, hparam_infos);
    info.add_string(name, checked_name(key));
    info.add_enum(type, data_types.at(fit_for_json(value).index()));
  }
  for (const std::string& metric : event.metric_tags) {
    pbf_writer info(columns, metric_infos);
    pbf_writer(info, name).add_string(tag, checked_name(metric));
  }
  columns.commit();
  return data;
}

std::string encode_session_start(const HyperparametersEvent& event) {
  constexpr int session_start_info = 3, hparams = 1, entry_key = 1, entry_value = 2,
                number_value = 2, string_value = 3, bool_value = 4;
  std::string row;
  pbf_writer fields(row);
  for (const auto& [key, given] : event.values) {
    pbf_writer entry(fields, hparams);
    entry.add_string(entry_key, checked_name(key));
    pbf_writer writer(entry, entry_value);
    const Hyperparameter value = fit_for_json(given);
    if (const auto* text = std::get_if<std::string>(&value)) {
      if (!is_utf8(*text)) fail(Errc::invalid_argument, "the value of \"{}\" is not UTF-8", key);
      writer.add_string(string_value, *text);
    } else if (const auto* number = std::get_if<double>(&value)) {
      writer.add_double(number_value, *number);
    } else {
      writer.add_bool(bool_value, std::get<bool>(value));
    }
  }
  std::string data;
  pbf_writer(data).add_message(session_start_info,
                               row);  // A nested writer would drop an empty row.
  return data;
}

}  // namespace troupe::detail
