#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include <troupe/file_format.hpp>
#include <troupe/idx.hpp>
#include <troupe/logged_run.hpp>
#include <troupe/npy.hpp>
#include <troupe/onnx.hpp>
#include <troupe/safetensors.hpp>

#include "data_facts.hpp"
#include "dataset.hpp"
#include "setup.hpp"

namespace troupe::cli {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int deepest_run = 8;

/// The array's type, and the range and mean of its finite elements.
Json describe_array(const Tensor& array) {
  double least = std::numeric_limits<double>::infinity();
  double most = -least;
  double total = 0;
  std::int64_t finite = 0;
  visit_dtype(array.dtype(), [&]<class T>(T) {
    for (const T element : array.values<T>()) {
      const auto value = static_cast<double>(element);
      if (!std::isfinite(value)) continue;
      least = value < least ? value : least;
      most = value > most ? value : most;
      total += value;
      ++finite;
    }
  });
  Json facts{{"kind", "array"}};
  facts.update(json_of(array.type()));
  if (finite > 0)
    facts.update({{"min", least}, {"max", most}, {"mean", total / static_cast<double>(finite)}});
  if (finite < array.size()) facts["not_finite"] = array.size() - finite;
  return facts;
}

std::int64_t elements_in(const NamedTensors& tensors) {
  std::int64_t count = 0;
  for (const auto& [name, tensor] : tensors) count += tensor.size();
  return count;
}

Json describe_tensors(Json facts, const NamedTensors& tensors) {
  std::vector<std::pair<std::string, Json>> each;
  for (const auto& [name, tensor] : tensors) each.emplace_back(name, json_of(tensor.type()));
  facts["elements"] = elements_in(tensors);
  facts["tensors"] = Json::object_t(each.begin(), each.end());
  return facts;
}

Json describe_safetensors(const fs::path& path) {
  if (const Safetensors file = read_safetensors(path); !file.metadata.contains("troupe.format"))
    return describe_tensors({{"kind", "safetensors"}, {"metadata", file.metadata}}, file.tensors);
  const Checkpoint checkpoint = read_checkpoint(path);
  return describe_tensors(
      {{"kind", "checkpoint"}, {"step", checkpoint.step}, {"metadata", checkpoint.metadata}},
      checkpoint.tensors);
}

Json describe_ports(const std::vector<Port>& ports) {
  Json all = Json::object();
  for (const Port& port : ports) {
    Json& facts = all[port.name] = json_of({port.dtype, port.shape.value_or(Shape())});
    if (!port.shape) facts["shape"] = nullptr;
    for (std::size_t axis = 0; axis < port.axis_names.size(); ++axis) {
      if (!port.axis_names[axis].empty()) facts["shape"][axis] = port.axis_names[axis];
    }
  }
  return all;
}

Json describe_model(const OnnxModel& model) {
  return {{"kind", "model"},
          {"producer", model.producer()},
          {"opset", model.opset()},
          {"parameters", elements_in(model.weights())},
          {"inputs", describe_ports(model.inputs())},
          {"outputs", describe_ports(model.outputs())},
          {"ops", model.ops()},
          {"metadata", model.metadata()}};
}

Json describe_run(const LoggedRun& run) {
  Json facts = Json::object();
  for (const auto& [tag, series] : run.scalars)
    facts["scalars"][tag] = {{"points", series.size()},
                             {"last_step", series.back().first},
                             {"last", series.back().second}};
  const auto count = [&](const char* kind, const auto& by_tag) {
    for (const auto& [tag, series] : by_tag) facts[kind][tag] = series.size();
  };
  count("histograms", run.histograms);
  count("texts", run.texts);
  count("images", run.images);
  if (!run.graph_nodes.empty()) facts["graph_nodes"] = run.graph_nodes.size();
  if (!run.damage.empty()) facts["damage"] = run.damage;
  return facts;
}

bool is_event_file(const fs::path& path) {
  return path.filename().string().find("tfevents") != std::string::npos;
}

Json describe_dataset(const Dataset& data) {
  Json facts{{"kind", "dataset"},
             {"train_rows", data.train.size()},
             {"test_rows", data.test.size()},
             {"features", json_of(data.features)},
             {"task", task_name(data.labels)},
             {"class_names", data.class_names},
             {"skipped_records", data.skipped},
             {"checksum", fmt::format("{:08x}", data.checksum)}};
  facts.update(json_of_use(data));
  return facts;
}

Json describe_folder(const fs::path& folder, const DatasetOptions& reading) {
  std::set<fs::path> runs;
  std::set<std::pair<std::size_t, std::string>>
      checkpoints;  // Sorted by length first, and so by step.
  std::error_code error;
  for (fs::recursive_directory_iterator
           entry(folder, fs::directory_options::skip_permission_denied, error),
       end;
       !error && entry != end; entry.increment(error)) {
    if (entry.depth() >= deepest_run) entry.disable_recursion_pending();
    const fs::path path = entry->path().lexically_relative(folder);
    if (is_event_file(path)) runs.insert(path.parent_path());
    if (path.extension() == ".safetensors" && path.filename().string().starts_with("step-"))
      checkpoints.emplace(path.string().size(), path.string());
  }
  if (error) throw UsageError(fmt::format("cannot read {}: {}", folder.string(), error.message()));
  if (runs.empty() && checkpoints.empty()) return describe_dataset(load_dataset(folder, reading));
  Json facts{{"kind", "logdir"}, {"checkpoints", Json::array()}, {"runs", Json::object()}};
  for (const auto& [length, name] : checkpoints) facts["checkpoints"].push_back(name);
  for (const fs::path& run : runs)
    facts["runs"][run.empty() ? "." : run.string()] = describe_run(read_logged_run(folder / run));
  if (fs::exists(folder / "model.onnx", error)) facts["model"] = "model.onnx";
  return facts;
}

Json describe_path(const InspectOptions& options) {
  const fs::path& path = options.path;
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return describe_folder(path, options.reading);
  if (is_event_file(path) && fs::is_regular_file(path, ignored))
    return describe_folder(fs::absolute(path).parent_path(), options.reading);
  if (options.is_dataset) return describe_dataset(load_dataset(path, options.reading));
  switch (detect_file_format(path)) {
    case FileFormat::npy: return describe_array(read_npy(path));
    case FileFormat::npz: return describe_tensors({{"kind", "arrays"}}, read_npz(path));
    case FileFormat::idx: return describe_array(read_idx(path));
    case FileFormat::safetensors: return describe_safetensors(path);
    case FileFormat::onnx: return describe_model(read_onnx(path));
    case FileFormat::tfrecord: break;
    case FileFormat::unknown:
    case FileFormat::other:
      // For a damaged model, the ONNX reader has the better message.
      if (path.extension() == ".onnx") return describe_model(read_onnx(path));
  }
  return describe_dataset(load_dataset(path, options.reading));
}

std::string one_line(const Json& value) {
  if (value.is_string()) return value;
  if (value.is_number_float()) return fmt::format("{:.6g}", value.get<double>());
  if (!value.is_structured()) return value.is_null() || value == any_dim ? "?" : value.dump();
  if (value.size() == 2 && value.contains("dtype") && value.contains("shape"))
    return one_line(value["dtype"]) + one_line(value["shape"]);
  std::string text;
  for (const auto& item : value.items())
    text += (text.empty() ? "" : ", ") + (value.is_object() ? item.key() + ' ' : "") +
            one_line(item.value());
  return value.is_array() ? '[' + text + ']' : text;
}

void add_lines(std::string& text, const Json& facts, std::size_t indent) {
  for (const auto& item : facts.items()) {
    const Json& value = item.value();
    if (value.is_object() && value.empty()) continue;
    const bool is_nested =
        value.is_object() && !value.contains("dtype") && !value.contains("points");
    text += printable(fmt::format("{:{}}{}:{}", "", indent, item.key(),
                                  is_nested ? "" : ' ' + one_line(value))) +
            '\n';
    if (is_nested) add_lines(text, value, indent + 2);
  }
}

}  // namespace

int inspect(const InspectOptions& options) {
  const Json facts = errors_as_usage([&] { return describe_path(options); });
  if (options.json) {
    print_json(facts);
    return done;
  }
  std::string text;
  add_lines(text, facts, 0);
  text.pop_back();
  print_result(text);
  return done;
}

}  // namespace troupe::cli
