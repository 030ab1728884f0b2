#include "actors/frontends/server/model_config.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "actors/frontends/server/protocol.hpp"
#include "actors/frontends/server/text_format.hpp"

// The fields are those of model_config.proto, in triton-inference-server/common.
namespace troupe::server {
namespace {

constexpr std::int64_t most_int32 = std::numeric_limits<std::int32_t>::max();
constexpr std::int64_t most_int64 = std::numeric_limits<std::int64_t>::max();

/// The parameters of Triton's back end for ONNX Runtime that change no answer.
constexpr auto tuning_parameters = std::to_array<std::string_view>(
    {"arena_extend_strategy", "cudnn_conv_algo_search", "do_copy_in_default_stream",
     "enable_mem_arena", "enable_mem_pattern", "execution_mode", "gpu_mem_limit",
     "inter_op_thread_count", "intra_op_thread_count", "memory.enable_memory_arena_shrinkage"});

constexpr auto image_formats =
    std::to_array<std::string_view>({"FORMAT_NONE", "FORMAT_NHWC", "FORMAT_NCHW"});

/// Takes a field that Triton lets repeat, and troupe does not.
std::optional<TextField> take_single(TextField& message, std::string_view name) {
  std::vector<TextField> all = message.take_all(name);
  if (all.size() > 1) all[1].refuse("is not supported with more than one entry");
  return all.empty() ? std::nullopt : std::optional(std::move(all[0]));
}

/// Sets `value` if the field is there and is not 0, which in protobuf is the same as absent.
template <class T>
void take_count(TextField& message, std::string_view name, T& value) {
  if (const auto field = message.take(name); field && field->as_integer(0, most_int32) > 0)
    value = T(field->as_integer(0, most_int32));
}

/// Accepts a flag that is false, which asks for nothing.
void take_false(TextField& message, std::string_view name) {
  if (const auto field = message.take(name); field && field->as_flag())
    field->refuse("is not supported");
}

void take_equal(TextField& message, std::string_view name, std::string_view wanted) {
  if (const auto field = message.take(name);
      field && !field->as_string().empty() && field->text != wanted)
    field->refuse(fmt::format(R"(must be "{}", and not "{}")", wanted, field->text));
}

void take_unused(TextField& message, std::string_view name, ModelConfig& config) {
  if (!message.take_all(name).empty()) config.unused.emplace(name);
}

void take_file_name(TextField& message, std::string_view name, std::string& file) {
  const auto field = message.take(name);
  if (!field || field->as_string().empty()) return;
  const std::filesystem::path path = field->text;
  if (path.is_absolute() || std::ranges::count(path, std::filesystem::path("..")) > 0 ||
      field->text.find('\0') != std::string::npos)
    field->refuse("must stay inside the model's folder");
  file = field->text;
}

Shape take_shape(TextField& message, std::string_view name, bool is_batched) {
  std::vector<std::int64_t> dims(is_batched ? 1 : 0, any_dim);
  for (const TextField& dim : message.take_all(name)) {
    dims.push_back(dim.as_integer(-1, most_int32));
    if (dims.size() > Shape::max_rank) dim.refuse("has more axes than a tensor can");
  }
  return Shape(dims);
}

/// Whether a tensor of one shape can always be given the other, with its open axes in order.
bool can_reshape(const Shape& from, const Shape& to) {
  const auto sizes_between_open_axes = [](const Shape& shape) {
    std::vector<double> sizes{1};
    for (const std::int64_t dim : shape.dims()) {
      if (dim == any_dim) sizes.push_back(1);
      if (dim != any_dim) sizes.back() *= static_cast<double>(dim);
    }
    return sizes;
  };
  return sizes_between_open_axes(from) == sizes_between_open_axes(to);
}

TensorConfig read_tensor(TextField& message, bool is_batched) {
  TensorConfig tensor;
  const auto name = message.take("name");
  if (!name) message.refuse("needs a name");
  tensor.name = name->as_string();
  if (const auto type = message.take("data_type")) {
    for (const DTypeTraits& row : dtype_table) {
      if (config_type_of(row.dtype) == type->as_word()) tensor.dtype = row.dtype;
    }
    if (!tensor.dtype) type->refuse(type->text + " is not supported");
  }
  if (std::ranges::count(message.fields, "dims", &TextField::name) > 0)
    tensor.shape = take_shape(message, "dims", is_batched);
  if (auto reshape = message.take("reshape")) {
    tensor.reshape = take_shape(*reshape, "shape", is_batched);
    reshape->refuse_rest();
    if (!tensor.shape || !can_reshape(*tensor.shape, *tensor.reshape))
      reshape->refuse("must have the same sizes and open axes as dims");
  }
  if (message.name == "input") {
    if (const auto optional = message.take("optional")) tensor.is_optional = optional->as_flag();
    if (const auto format = message.take("format")) {
      tensor.format = format->as_word();
      if (std::ranges::count(image_formats, tensor.format) == 0)
        format->refuse("must be FORMAT_NONE, FORMAT_NHWC or FORMAT_NCHW");
    }
    take_false(message, "allow_ragged_batch");
  } else {
    take_file_name(message, "label_filename", tensor.label_file);
  }
  take_false(message, "is_shape_tensor");
  take_false(message, "is_non_linear_format_io");
  message.refuse_rest();
  return tensor;
}

std::vector<TensorConfig> take_tensors(TextField& message, std::string_view name, bool is_batched) {
  std::vector<TensorConfig> tensors;
  std::set<std::string> names;
  for (TextField& field : message.take_all(name)) {
    tensors.push_back(read_tensor(field, is_batched));
    if (!names.insert(tensors.back().name).second)
      field.refuse(fmt::format("\"{}\" is given twice", tensors.back().name));
  }
  return tensors;
}

VersionPolicy read_version_policy(TextField& message) {
  VersionPolicy policy;
  if (message.fields.size() > 1) message.refuse("must have only one of latest, all and specific");
  if (auto latest = message.take("latest")) {
    take_count(*latest, "num_versions", policy.latest);
    latest->refuse_rest();
  } else if (const auto all = message.take("all")) {
    policy.latest.reset();
    all->refuse_rest();
  } else if (auto specific = message.take("specific")) {
    for (const TextField& version : specific->take_all("versions"))
      policy.specific.insert(version.as_integer(1, most_int64));
    specific->refuse_rest();
    if (policy.specific.empty()) specific->refuse("needs versions");
  }
  message.refuse_rest();
  return policy;
}

void read_dynamic_batching(TextField& message, ModelConfig& config) {
  if (const auto delay = message.take("max_queue_delay_microseconds"))
    config.batching.max_delay = std::chrono::microseconds(delay->as_integer(0, most_int32));
  if (auto queue = message.take("default_queue_policy")) {
    take_count(*queue, "max_queue_size", config.batching.max_waiting);
    take_count(*queue, "default_timeout_microseconds", config.deadline);
    if (const auto action = queue->take("timeout_action"); action && action->as_word() != "REJECT")
      action->refuse("must be REJECT");
    if (const auto allows = queue->take("allow_timeout_override"); allows && !allows->as_flag())
      allows->refuse("must be true");
    queue->refuse_rest();
  }
  take_unused(message, "preferred_batch_size", config);
  take_false(message, "preserve_ordering");
  message.refuse_rest();
}

void read_instance_group(TextField& message, ModelConfig& config) {
  message.take("name");
  take_count(message, "count", config.batching.max_in_flight);
  const auto gpu = take_single(message, "gpus");
  const auto kind = message.take("kind");
  const std::string word = kind ? kind->as_word() : "KIND_AUTO";
  if (word == "KIND_GPU" || (word == "KIND_AUTO" && gpu)) {
    config.device = Device::cuda(gpu ? static_cast<int>(gpu->as_integer(0, most_int32)) : 0);
  } else if (kind && word != "KIND_CPU" && word != "KIND_AUTO") {
    kind->refuse(word + " is not supported");
  } else if (gpu) {
    gpu->refuse("does not go with KIND_CPU");
  }
  take_false(message, "passive");
  message.refuse_rest();
}

void read_parameter(TextField& message, ModelConfig& config) {
  const auto key = message.take("key");
  auto holder = message.take("value");
  auto value = holder ? holder->take("string_value") : std::nullopt;
  if (!key || !value) message.refuse("needs a key, and a value with a string_value");
  holder->refuse_rest();
  message.refuse_rest();
  const TextField setting{key->as_string(), key->line, TextField::Kind::word, value->as_string()};
  if (setting.name == "batch_axis") {
    config.batching.batch_axis = setting.as_integer(0, Shape::max_rank - 1);
  } else if (setting.name == "pad") {
    config.batching.padding.fill = parse_fills(setting.text);
  } else if (setting.name == "pad_axis") {
    config.batching.padding.axis = static_cast<int>(setting.as_integer(0, Shape::max_rank - 1));
  } else if (setting.name == "max_cache_bytes") {
    config.max_cache_bytes = setting.as_integer(1, most_int64);
  } else if (std::ranges::count(tuning_parameters, setting.name) > 0) {
    config.unused.insert(setting.name);
  } else {
    setting.refuse("is not supported in parameters");
  }
}

}  // namespace

std::string config_type_of(DType dtype) { return fmt::format("TYPE_{}", datatype_of(dtype)); }

std::set<std::int64_t> VersionPolicy::choose(const std::set<std::int64_t>& present) const {
  for (const std::int64_t version : specific) {
    if (!present.contains(version))
      throw Error(Errc::not_found, fmt::format("there is no folder for version {}", version));
  }
  if (present.empty())
    throw Error(Errc::not_found, "there is no folder for a version, as in 1/model.onnx");
  if (!specific.empty()) return specific;
  const std::int64_t count = std::min(latest.value_or(most_int64), std::ssize(present));
  return {std::prev(present.end(), count), present.end()};
}

std::map<std::string, Scalar> parse_fills(std::string_view list) {
  std::map<std::string, Scalar> fills;
  while (!list.empty()) {
    const std::string_view item = list.substr(0, list.find(','));
    list.remove_prefix(std::min(list.size(), item.size() + 1));
    const std::size_t equals = item.rfind('=');
    const std::string_view number = equals != std::string::npos ? item.substr(equals + 1) : "";
    double fill = 0;
    const auto [end, error] = std::from_chars(number.begin(), number.end(), fill);
    if (error != std::errc() || end != number.end())
      throw Error(Errc::invalid_argument, fmt::format("pad needs NAME=NUMBER, and not {}", item));
    fills[std::string(item.substr(0, equals))] = fill;
  }
  return fills;
}

ModelConfig parse_model_config(std::string_view text, ModelConfig defaults) {
  ModelConfig config = std::move(defaults);
  TextField message = TextField::parse(text);
  take_equal(message, "name", config.name);
  take_equal(message, "platform", "onnxruntime_onnx");
  take_equal(message, "backend", "onnxruntime");
  take_file_name(message, "default_model_filename", config.file);
  if (auto policy = message.take("version_policy")) config.versions = read_version_policy(*policy);
  take_count(message, "max_batch_size", config.max_batch_size);
  if (config.max_batch_size > 0) config.batching.max_batch = config.max_batch_size;
  config.inputs = take_tensors(message, "input", config.max_batch_size > 0);
  config.outputs = take_tensors(message, "output", config.max_batch_size > 0);
  if (auto batching = message.take("dynamic_batching")) read_dynamic_batching(*batching, config);
  if (auto group = take_single(message, "instance_group")) read_instance_group(*group, config);
  for (TextField& parameter : message.take_all("parameters")) read_parameter(parameter, config);
  take_unused(message, "model_warmup", config);
  if (auto optimization = message.take("optimization")) {
    for (const char* name : {"graph", "cuda", "input_pinned_memory", "output_pinned_memory"})
      take_unused(*optimization, name, config);
    optimization->refuse_rest();
  }
  for (const auto& [name, flag] :
       {std::pair("model_transaction_policy", "decoupled"), {"response_cache", "enable"}}) {
    if (auto feature = message.take(name)) {
      if (const auto is_on = feature->take(flag); is_on && is_on->as_flag())
        feature->refuse(fmt::format("is not supported with {}: true", flag));
      feature->refuse_rest();
    }
  }
  message.refuse_rest();
  return config;
}

}  // namespace troupe::server
