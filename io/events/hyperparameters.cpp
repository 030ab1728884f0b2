#include <cmath>
#include <protozero/pbf_writer.hpp>

#include "io/events/event.hpp"
#include "io/files/checks.hpp"

// Field numbers are from the HParams plugin's plugin_data.proto and api.proto, and from protobuf's
// struct.proto.
namespace troupe::detail {
namespace {

using protozero::pbf_writer;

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

/// Adds a `google.protobuf.Value` of the setting `key`.
void add_setting(pbf_writer& parent, int field, const std::string& key,
                 const Hyperparameter& given) {
  constexpr int number_value = 2, string_value = 3, bool_value = 4;
  pbf_writer writer(parent, field);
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

void check_domains(const Trial& trial) {
  for (const auto& [key, domain] : trial.domains) {
    const auto found = trial.values.find(key);
    if (found == trial.values.end())
      fail(Errc::invalid_argument, "\"{}\" has a domain, but is not a hyper-parameter", key);
    for (const Hyperparameter& choice : domain) {
      if (choice.index() != found->second.index())
        fail(Errc::type_mismatch, "the domain of \"{}\" has a value of another type", key);
    }
  }
}

}  // namespace

std::string encode_experiment(const Trial& trial) {
  constexpr int experiment = 2, hparam_infos = 4, metric_infos = 5, name = 1, type = 4, tag = 2,
                domain_discrete = 5, list_values = 1;
  check_domains(trial);
  constexpr std::array data_types{2, 3, 1};  // For bool, double and string.
  std::string data;
  pbf_writer message(data);
  pbf_writer columns(message, experiment);
  for (const auto& [key, value] : trial.values) {
    pbf_writer info(columns, hparam_infos);
    info.add_string(name, checked_name(key));
    info.add_enum(type, data_types.at(fit_for_json(value).index()));
    if (const auto domain = trial.domains.find(key); domain != trial.domains.end()) {
      pbf_writer list(info, domain_discrete);
      for (const Hyperparameter& choice : domain->second)
        add_setting(list, list_values, key, choice);
    }
  }
  for (const std::string& metric : trial.metric_tags) {
    pbf_writer info(columns, metric_infos);
    pbf_writer(info, name).add_string(tag, checked_name(metric));
  }
  columns.commit();
  return data;
}

std::string encode_session_start(const Trial& trial) {
  constexpr int session_start_info = 3, hparams = 1, entry_key = 1, entry_value = 2;
  std::string row;
  pbf_writer fields(row);
  for (const auto& [key, given] : trial.values) {
    pbf_writer entry(fields, hparams);
    entry.add_string(entry_key, checked_name(key));
    add_setting(entry, entry_value, key, given);
  }
  std::string data;
  pbf_writer(data).add_message(session_start_info,
                               row);  // A nested writer would drop an empty row.
  return data;
}

std::string encode_session_success() {
  constexpr int session_end_info = 4, status = 1, success = 1;
  std::string data;
  pbf_writer message(data);
  pbf_writer(message, session_end_info).add_enum(status, success);
  return data;
}

}  // namespace troupe::detail
