#include "run_model.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <set>

#include <troupe/file_format.hpp>
#include <troupe/npy.hpp>
#include <troupe/predictor.hpp>

#include "setup.hpp"

namespace troupe::cli {
namespace {

std::string in_lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

std::string inputs_of(const Predictor& model) {
  std::string list;
  for (const Port& port : model.inputs()) list += (list.empty() ? "" : "; ") + to_string(port);
  return list.empty() ? "no input" : list;
}

/// The arrays that one `--input` gives. Names and paths may both have an equals sign in them.
NamedTensors arrays_in(const std::string& argument, const Predictor& model) {
  for (const std::vector<Port>* ports : {&model.inputs(), &model.optional_inputs()}) {
    for (const Port& port : *ports) {
      if (argument.starts_with(port.name + '='))
        return {{port.name, read_npy(argument.substr(port.name.size() + 1))}};
    }
  }
  std::error_code ignored;
  if (std::filesystem::exists(argument, ignored) || argument.find('=') == std::string::npos) {
    if (std::filesystem::is_regular_file(argument, ignored) &&
        detect_file_format(argument) == FileFormat::npz)
      return read_npz(argument);
    if (model.inputs().size() == 1) return {{model.inputs()[0].name, read_npy(argument)}};
  }
  throw UsageError(
      fmt::format("--input {} does not start with an input's name and =. The model takes {}",
                  argument, inputs_of(model)));
}

NamedTensors read_inputs(const RunOptions& options, const Predictor& model) {
  NamedTensors inputs;
  for (const std::string& argument : options.inputs) {
    NamedTensors more = arrays_in(argument, model);
    inputs.merge(more);
    if (!more.empty()) throw UsageError("the input \"" + more.begin()->first + "\" is given twice");
  }
  for (const Port& port : model.inputs()) {
    // NumPy has no bf16, so an input of 16 bits may be given in f32.
    const auto given = inputs.find(port.name);
    if (is_half(port.dtype) && given != inputs.end() && given->second.dtype() == f32)
      given->second = given->second.cast(port.dtype);
  }
  return inputs;
}

/// A file name for `output` that stays in its folder, is not hidden, and is not among `taken` in
/// any letter case.
std::string file_name_for(const std::string& output, std::set<std::string>& taken) {
  constexpr std::size_t longest = 200;
  std::string stem = output.substr(0, longest);
  std::ranges::replace_if(
      stem, [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '-'; }, '_');
  if (stem.empty() || stem[0] == '.' || stem[0] == '-') stem.replace(0, 1, 1, '_');
  std::string name = stem + ".npy";
  for (int number = 2; !taken.insert(in_lower_case(name)).second; ++number)
    name = fmt::format("{}_{}.npy", stem, number);
  return name;
}

/// The ops that were not on `device`, each once.
std::set<std::string> fallbacks_of(const Predictor& predictor, Device device) {
  std::set<std::string> ops;
  for (const PlanInfo& plan : predictor.plans()) {
    for (const PlacedOp& placed : plan.ops) {
      if (placed.device != device) ops.insert(placed.op);
    }
  }
  return ops;
}

}  // namespace

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

int run_model(const RunOptions& options) {
  const Runtime runtime = start_runtime(options);
  require_one_rank(runtime, "troupe run");
  open_device(runtime, options);
  const auto before_loading = runtime.now();
  const Predictor model = errors_as_usage(
      [&] { return Predictor::load(runtime, options.model, {.device = options.device}); });
  const std::chrono::duration<double, std::milli> loading = runtime.now() - before_loading;
  const NamedTensors inputs = errors_as_usage([&] { return read_inputs(options, model); });
  std::error_code error;
  if (std::filesystem::create_directories(options.output_directory, error); error)
    throw UsageError(fmt::format("cannot make the folder {}: {}", options.output_directory.string(),
                                 error.message()));
  if (options.new_tokens > 0) return generate_tokens(options, runtime, model, inputs);

  NamedTensors outputs;
  std::vector<double> times(options.repeat);
  for (double& milliseconds : times) {
    const auto start = runtime.now();
    outputs = errors_as_usage([&] { return model.run(inputs); });
    milliseconds = std::chrono::duration<double, std::milli>(runtime.now() - start).count();
  }
  const double first = times[0];
  const double median = median_of(times);

  nlohmann::ordered_json files = nlohmann::ordered_json::object();
  std::string text;
  std::set<std::string> taken;
  for (const Port& port : model.outputs()) {
    const Tensor& output = outputs.at(port.name);
    const std::filesystem::path path = options.output_directory / file_name_for(port.name, taken);
    write_npy(path, output.dtype() == bf16 ? output.cast(f32) : output);
    (files[port.name] = json_of(output.type()))["file"] = path.string();
    text +=
        printable(fmt::format("{}: {} in {}", port.name, to_string(output.type()), path.string())) +
        '\n';
  }
  const std::set<std::string> fallbacks = fallbacks_of(model, options.device);
  for (const std::string& op : fallbacks)
    text += printable(op) + " has no GPU kernel, and ran on the CPU\n";
  if (options.json) {
    print_json({{"median_ms", median},
                {"first_ms", first},
                {"load_ms", loading.count()},
                {"repeat", options.repeat},
                {"threads", runtime.threads()},
                {"device", to_string(options.device)},
                {"cpu_fallbacks", fallbacks},
                {"outputs", files}});
  } else {
    print_result(fmt::format("{}median {:.3f} ms over {} run{}", text, median, options.repeat,
                             options.repeat == 1 ? "" : "s"));
  }
  return done;
}

}  // namespace troupe::cli
