#include "actors/frontends/server/metadata.hpp"

#include "actors/frontends/server/json.hpp"

namespace troupe::server {
namespace {

/// The protocol has no way to say that a rank is unknown, so that is given as one open axis.
Json dims_of(const std::optional<Shape>& shape, bool drops_batch) {
  if (!shape) return Json::array({any_dim});
  const auto dims = shape->dims().subspan(drops_batch && shape->rank() > 0 ? 1 : 0);
  return std::vector(dims.begin(), dims.end());
}

Json tensor_metadata(const std::vector<TensorConfig>& tensors) {
  Json all = Json::array();
  for (const TensorConfig& tensor : tensors) {
    all.push_back({{"name", tensor.name},
                   {"datatype", datatype_of(tensor.dtype.value_or(f32))},
                   {"shape", dims_of(tensor.shape, false)}});
  }
  return all;
}

Json tensor_configuration(const TensorConfig& tensor, bool is_batched) {
  Json entry{{"name", tensor.name},
             {"data_type", config_type_of(tensor.dtype.value_or(f32))},
             {"dims", dims_of(tensor.shape, is_batched)},
             {"is_shape_tensor", false}};
  if (tensor.reshape) entry["reshape"]["shape"] = dims_of(tensor.reshape, is_batched);
  return entry;
}

Json policy_of(const VersionPolicy& policy) {
  Json choice;
  if (!policy.specific.empty()) {
    choice["specific"]["versions"] = policy.specific;
  } else if (policy.latest) {
    choice["latest"]["num_versions"] = *policy.latest;
  } else {
    choice["all"] = Json::object();
  }
  return choice;
}

Json duration_statistic(std::int64_t count, std::chrono::nanoseconds total) {
  return {{"count", count}, {"ns", total.count()}};
}

Json statistics_of(const ServedModel& model) {
  const BatcherStats batcher = model.batcher.stats();
  const Usage& usage = model.history->usage;
  const Json none = duration_statistic(0, {});
  // Inputs and outputs are not copied to and from the model, so those steps take no time.
  const Json instant = duration_statistic(batcher.run_time.count, {});
  const Json memory{{"type", "CPU"}, {"id", 0}, {"byte_size", model.memory.live_bytes()}};
  return {{"name", model.info.name},
          {"version", model.info.version},
          {"last_inference", usage.last.time_since_epoch() / std::chrono::milliseconds(1)},
          {"inference_count", usage.rows},
          {"execution_count", batcher.run_time.count + model.history->generation.succeeded},
          {"inference_stats",
           {{"success", duration_statistic(usage.successes.count, usage.successes.total)},
            {"fail", duration_statistic(usage.failures.count, usage.failures.total)},
            {"queue", duration_statistic(batcher.wait_time.count, batcher.wait_time.total)},
            {"compute_input", instant},
            {"compute_infer", duration_statistic(batcher.run_time.count, batcher.run_time.total)},
            {"compute_output", instant},
            {"cache_hit", none},
            {"cache_miss", none}}},
          {"response_stats", Json::object()},
          {"batch_stats", Json::array()},
          {"memory_usage", Json::array({memory})}};
}

Json tree_of(const ActorSnapshot& actor) {
  Json children = Json::array();
  for (const ActorSnapshot& child : actor.children) children.push_back(tree_of(child));
  return {{"path", actor.path},
          {"kind", actor.kind},
          {"state", to_string(actor.state)},
          {"waiting_for", actor.waiting_for},
          {"mailbox", actor.mailbox},
          {"restarts", actor.restarts},
          {"bytes", actor.bytes},
          {"children", std::move(children)}};
}

}  // namespace

std::string server_metadata() {
  return to_text({{"name", "troupe"},
                  {"version", version()},
                  {"extensions",
                   {"binary_tensor_data", "classification", "generate", "model_configuration",
                    "model_repository", "model_repository(unload_dependents)", "statistics"}}});
}

std::string model_metadata(const ServedModel& model, std::span<const Repository::Model> versions) {
  Json numbers = Json::array();
  for (const Repository::Model& version : versions) numbers.push_back(version->info.version);
  return to_text({{"name", model.info.name},
                  {"versions", numbers},
                  {"platform", "onnx_onnxv1"},
                  {"inputs", tensor_metadata(model.interface.inputs())},
                  {"outputs", tensor_metadata(model.interface.outputs())}});
}

std::string model_configuration(const ServedModel& model) {
  const ModelConfig& config = model.config;
  Json body{{"name", config.name},
            {"platform", "onnxruntime_onnx"},
            {"backend", "onnxruntime"},
            {"default_model_filename", config.file},
            {"version_policy", policy_of(config.versions)},
            {"max_batch_size", config.max_batch_size},
            {"input", Json::array()},
            {"output", Json::array()}};
  for (const TensorConfig& input : model.interface.inputs()) {
    Json& entry =
        body["input"].emplace_back(tensor_configuration(input, config.max_batch_size > 0));
    entry["format"] = input.format;
    entry["optional"] = input.is_optional;
  }
  for (const TensorConfig& output : model.interface.outputs()) {
    Json& entry =
        body["output"].emplace_back(tensor_configuration(output, config.max_batch_size > 0));
    entry["label_filename"] = output.label_file;
  }
  body["instance_group"][0]["kind"] = config.device.is_cpu() ? "KIND_CPU" : "KIND_GPU";
  if (config.batching.max_in_flight > 0)
    body["instance_group"][0]["count"] = config.batching.max_in_flight;
  if (!model.batcher.batch_axes().inputs.empty()) {
    body["dynamic_batching"] = {
        {"max_queue_delay_microseconds", config.batching.max_delay / std::chrono::microseconds(1)},
        {"default_queue_policy",
         {{"max_queue_size", config.batching.max_waiting},
          {"default_timeout_microseconds", config.deadline.count()},
          {"allow_timeout_override", true}}}};
  }
  return to_text(body);
}

std::string model_statistics(std::span<const Repository::Model> models) {
  Json body{{"model_stats", Json::array()}};
  for (const Repository::Model& model : models)
    body["model_stats"].push_back(statistics_of(*model));
  return to_text(body);
}

std::string repository_index(std::span<const ModelState> states, bool only_ready) {
  Json all = Json::array();
  for (const auto& [name, version, state, reason] : states) {
    if (only_ready && state != "READY") continue;
    all.push_back({{"name", name}, {"state", state}, {"reason", reason}});
    if (!version.empty()) all.back()["version"] = version;
  }
  return to_text(all);
}

std::string actor_tree(const ActorSnapshot& root) { return to_text(tree_of(root)); }

}  // namespace troupe::server
