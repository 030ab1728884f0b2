#include <fmt/format.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>
#include <iostream>
#include <limits>

#include <troupe/rl/settings.hpp>
#include <troupe/runtime.hpp>

#include "setup.hpp"

namespace {

using namespace troupe::cli;

constexpr std::uint64_t many = 1'000'000'000;

/// A whole number in decimal. CLI11 alone would take -1 for an unsigned, and 010 for eight.
CLI::Validator count(std::uint64_t least, std::uint64_t most) {
  const auto check = [=](std::string& text) -> std::string {
    std::uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size() || value < least || value > most) {
      return "\"" + text + "\" is not a whole number from " + std::to_string(least) + " to " +
             std::to_string(most);
    }
    text = std::to_string(value);
    return {};
  };
  return {check, ""};
}

template <class T>
void add_count(CLI::App& command, const char* name, T& value, std::uint64_t least,
               std::uint64_t most, const char* help) {
  command.add_option(name, value, help)->transform(count(least, most))->type_name("N");
}

CLI::Option* add_path(CLI::App& command, const char* name, std::filesystem::path& path,
                      const char* help) {
  return command
      .add_option_function<std::string>(
          name, [&](const std::string& text) { path = text; }, help)
      ->type_name("PATH");
}

void add_json(CLI::App& command, bool& json) {
  command.add_flag("--json", json, "Print the result as one JSON object");
}

void add_common(CLI::App& command, InfoOptions& options) {
  add_count(command, "--threads", options.threads, 1, 4096,
            "Compute threads (default: as many as were granted)");
  add_json(command, options.json);
}

troupe::Device parse_device(std::string_view text) {
  if (text == "cpu") return troupe::Device::cpu();
  if (text == "cuda") return troupe::Device::cuda();
  constexpr std::string_view prefix = "cuda:";
  if (text.starts_with(prefix)) {
    int index = -1;
    const auto [end, error] = std::from_chars(text.begin() + prefix.size(), text.end(), index);
    if (error == std::errc() && end == text.end() && index >= 0) return troupe::Device::cuda(index);
  }
  throw CLI::ValidationError("--device", '"' + std::string(text) + "\" is not cpu, cuda or cuda:N");
}

void add_computing(CLI::App& command, ComputeOptions& options) {
  command
      .add_option_function<std::string>(
          "--device", [&](const std::string& text) { options.device = parse_device(text); },
          "Where to compute (default: cpu)")
      ->type_name("cpu|cuda|cuda:N");
  command.add_flag("--allow-tf32", options.allow_tf32,
                   "Let a GPU round the operands of products to TF32, for speed");
  add_common(command, options);
}

void add_learning(CLI::App& command, LearnOptions& options) {
  add_path(command, "--logdir", options.logdir,
           "For logs and checkpoints. A run resumes from one that has some (default: new, under "
           "runs/)")
      ->type_name("DIR");
  add_count(command, "--liveness", options.liveness, 1, many,
            "Under mpirun: seconds of silence after which a rank is given up (default: 60)");
  add_computing(command, options);
}

troupe::Shape parse_shape(const std::string& text) {
  std::vector<std::int64_t> dims;
  for (const char* at = text.data(); dims.size() < troupe::Shape::max_rank - 1; ++at) {
    std::uint32_t dim = 0;
    at = std::from_chars(at, text.data() + text.size(), dim).ptr;
    dims.push_back(dim);
    if (dim == 0 || (*at != ',' && *at != 'x' && *at != '\0')) break;
    if (*at == '\0') return errors_as_usage([&] { return troupe::Shape(dims); });
  }
  throw CLI::ValidationError("--shape", '"' + text + "\" is not 1 to 7 lengths, such as 28,28");
}

void add_reading(CLI::App& command, troupe::DatasetOptions& options) {
  command
      .add_option("--label", options.label,
                  "The column or array to predict, by name or by number from 1 (default: the one "
                  "called label, class or target; else the last, if no other could be meant)")
      ->type_name("COLUMN");
  command
      .add_option_function<std::string>(
          "--task",
          [&](const std::string& task) {
            options.labels = task == "regress" ? troupe::Labels::values : troupe::Labels::classes;
          },
          "Whether the labels are classes or quantities (default: as they show)")
      ->check(CLI::IsMember({"classify", "regress"}));
  const auto add_columns = [&](const char* name, std::vector<std::string>& columns,
                               const std::string& help) {
    command.add_option(name, columns, help + ". It can be repeated")
        ->type_name("COLUMN")
        ->allow_extra_args(false);
  };
  add_columns("--ignore", options.ignore, "A column to leave out");
  add_columns("--keep", options.keep, "An id, a counter or free text to use as a feature");
  add_columns("--categorical", options.categorical, "A column whose cells are names, not numbers");
  command.add_flag("--join", options.join,
                   "Join numbered files, even if they may be versions or some are missing");
  command
      .add_option("--encoding", options.encoding, "Of tables, as iconv names it (default: UTF-8)")
      ->type_name("NAME");
  add_path(command, "--test-data", options.test_data,
           "The test set (default: beside the data, or else a fifth of it)");
  command
      .add_option_function<std::string>(
          "--shape", [&](const std::string& text) { options.shape = parse_shape(text); },
          "The shape of a row's features")
      ->type_name("N,N...");
  add_count(command, "--header", options.header, 0, many,
            "The line of a table's header, or 0 for none (default: found)");
  command
      .add_option_function<std::string>(
          "--decimal", [&](const std::string& text) { options.decimal = text[0]; },
          "A table's decimal mark (default: found)")
      ->check(CLI::IsMember({".", ","}));
  command.add_flag("--skip-damaged", options.skip_damaged,
                   "Count damaged records of TFRecord files, and go on");
}

CLI::App& add_train(CLI::App& app, TrainOptions& options) {
  CLI::App& command =
      *app.add_subcommand("train", "Train a classifier or a regressor on a data set");
  command
      .add_option_function<std::string>(
          "--data", [&](const std::string& path) { options.data = path; },
          "A file or a folder: CSV, TSV, .npy, .npz, IDX or TFRecord (default: Fashion-MNIST)")
      ->type_name("PATH");
  add_reading(command, options.reading);
  command.add_option("--model", options.model, "The network (default: mlp)")
      ->check(CLI::IsMember({"mlp", "cnn"}));
  add_count(command, "--epochs", options.epochs, 1, many,
            "Passes over the data, over all resumes (default: 5; more for a small table)");
  add_count(command, "--batch", options.batch, 1, many,
            "Rows in a step, over all workers (default: 128; cnn 64; a small table 32)");
  add_count(command, "--workers", options.workers, 1, 1024,
            "Gradient workers, over all ranks (default: 4; on a GPU 1)");
  command.add_flag("--async", options.async, "Let each worker update the weights on its own");
  add_count(command, "--checkpoint-every", options.checkpoint_every, 1, many,
            "Steps between checkpoints, besides one after each epoch");
  add_count(command, "--seed", options.seed, 0, std::numeric_limits<std::uint64_t>::max(),
            "For the first weights, the held-out rows and the order of rows (default: 0)");
  add_learning(command, options);
  return command;
}

CLI::App& add_rl(CLI::App& app, RlOptions& options) {
  CLI::App& command = *app.add_subcommand("rl", "Train an agent by reinforcement learning");
  for (const troupe::rl::Setting& flag : troupe::rl::all_settings()) {
    constexpr std::array types{"TEXT", "TEXT", "TEXT", "N", "X"};
    const auto keep = [&options, name = flag.name](const CLI::results_t& items) {
      options.settings[name] = fmt::to_string(fmt::join(items, "\n"));
      return true;
    };
    CLI::Option* option = command.add_option(std::string("--") + flag.name, keep, flag.help);
    option->type_name(types.at(static_cast<std::size_t>(flag.kind)));
    if (flag.kind == troupe::rl::Setting::Kind::list) option->take_all();
  }
  add_count(command, "--steps", options.steps, 1, many * many,
            "Environment steps, over all resumes (default: 2000000)");
  command
      .add_option("--target-return", options.target_return,
                  "Stop when the last 100 episodes average this (default: the task's own, unless "
                  "--steps is given)")
      ->type_name("X");
  add_count(command, "--checkpoint-every", options.checkpoint_every, 1, many * many,
            "Steps between checkpoints, besides one at the end (default: 100000)");
  add_count(command, "--step-deadline", options.step_deadline, 1, many,
            "Seconds that an environment may take over a reset or a step (default: 300)");
  command.add_option("--python", options.python, "For gym:ID (default: TROUPE_PYTHON, or python3)")
      ->type_name("PATH");
  CLI::Option* eval =
      command
          .add_option_function<std::string>(
              "--eval", [&](const std::string& path) { options.eval = path; },
              "Play a checkpoint, or the newest in a log directory, and do not train")
          ->type_name("CHECKPOINT");
  add_count(command, "--eval-every", options.eval_every, 1, many * many,
            "Steps between evaluations, the best of which is kept as best.safetensors");
  add_count(command, "--episodes", options.episodes, 1, many,
            "In an evaluation (default: 100 for --eval, and 10 for --eval-every)");
  add_path(command, "--video", options.video,
           "Record an episode of the trained policy, as .mp4, .webm or .gif, with ffmpeg");
  add_count(command, "--max-episode-steps", options.max_episode_steps, 1, many * many,
            "Truncate the episodes of evaluations and videos here");
  add_learning(command, options);
  for (const char* name : {"--steps", "--logdir", "--checkpoint-every", "--eval-every"})
    eval->excludes(name);
  command.footer("Other defaults depend on the task and the algorithm: see docs/commands.md.");
  return command;
}

CLI::App& add_run(CLI::App& app, RunOptions& options) {
  CLI::App& command = *app.add_subcommand("run", "Run an ONNX model on arrays");
  add_path(command, "model", options.model, "An ONNX file")->required();
  command
      .add_option("--input", options.inputs,
                  "An array for an input, or a .npz file with arrays for several")
      ->type_name("NAME=FILE.npy");
  add_path(command, "--output-dir", options.output_directory, "Gets NAME.npy for each output")
      ->type_name("DIR")
      ->required();
  add_count(command, "--repeat", options.repeat, 1, 10'000'000, "Runs to time (default: 1)");
  add_count(command, "--generate", options.new_tokens, 1, 10'000'000,
            "Continue the prompt in input_ids by this many tokens, and write tokens.npy");
  add_count(command, "--sequences", options.sequences, 1, 4096,
            "Copies of the prompt to continue at once (default: 1)");
  add_count(command, "--stop", options.stop_tokens, 0, many, "A token that ends the sequence");
  for (const char* name : {"--sequences", "--stop"}) command.get_option(name)->needs("--generate");
  add_computing(command, options);
  return command;
}

CLI::App& add_inspect(CLI::App& app, InspectOptions& options) {
  CLI::App& command = *app.add_subcommand(
      "inspect", "Describe a checkpoint, model, array, data set or log directory");
  add_path(command, "path", options.path, "A file or a folder")->required();
  command.add_flag("--dataset", options.is_dataset, "Read arrays as troupe train would");
  add_reading(command, options.reading);
  add_json(command, options.json);
  return command;
}

CLI::App& add_serve(CLI::App& app, ServeOptions& options) {
  CLI::App& command = *app.add_subcommand("serve", "Serve ONNX models over HTTP");
  constexpr std::uint64_t most = 2 * many;
  const auto add_bytes = [&](const char* name, auto& value, const char* help) {
    command.add_option(name, value, help)
        ->transform(count(1, many * many))
        ->transform(CLI::AsSizeValue(false).description(""))
        ->type_name("BYTES");
  };
  add_path(command, "model", options.model, "An ONNX file, or a folder of NAME/VERSION/model.onnx")
      ->required();
  add_count(command, "--port", options.port, 0, 65'535, "0 takes a free one (default: 8000)");
  command.add_option("--host", options.host, "(default: 127.0.0.1)")->type_name("ADDRESS");
  command.add_flag("--allow-load", options.allows_loading,
                   "Let clients load and unload models, even if the host is not loopback");
  add_bytes("--max-memory", options.max_memory,
            "For all models, such as 4G (default: most of the cgroup's or the machine's)");
  add_bytes("--max-cache-bytes", options.max_cache_bytes,
            "For the keys and values of one language model (default: 1G)");
  command.add_option("--name", options.name, "Of the model (default: its file's, without .onnx)");
  add_count(command, "--threads", options.threads, 0, 4096,
            "Compute threads (default: as many as were granted)");
  command.add_flag("--on-loop", options.is_on_loop, "Compute on the server's own thread instead");
  add_count(command, "--batch-axis", options.batch_axis, 0, troupe::Shape::max_rank - 1,
            "Join requests along this axis, whose rows must not affect each other (default: the "
            "axis that the graph keeps apart)");
  command
      .add_option("--pad", options.pad,
                  "Join requests of different lengths, by padding these inputs with these numbers, "
                  "which must not change the answers")
      ->type_name("NAME=N,...");
  add_count(command, "--pad-axis", options.pad_axis, 0, most, "The axis to pad (default: 1)");
  add_count(command, "--max-batch", options.max_batch, 1, most, "Rows to join (default: 32)");
  add_count(command, "--max-delay-us", options.max_delay_us, 0, most,
            "For a batch to fill, while another runs (default: 1000)");
  add_count(command, "--max-waiting", options.max_waiting, 1, most, "Requests (default: 1024)");
  add_count(command, "--deadline-ms", options.deadline_ms, 1, most,
            "For an answer, or for each token (default: 5000)");
  add_bytes("--max-body-bytes", options.max_body_bytes,
            "Of one request, also once it is decompressed (default: 16777216)");
  add_bytes(
      "--max-upload-bytes", options.max_upload_bytes,
      "Of the bodies of all unanswered requests (default: 1/32 of the memory, up to 256 MiB)");
  add_count(command, "--max-connections", options.max_connections, 1, most,
            "Past this, the one that has been silent for longest is closed (default: 1000)");
  add_count(command, "--idle-ms", options.idle_ms, 1, most,
            "For a client to send a request, or to read a response (default: 30000)");
  command.footer("SIGHUP loads the models again. SIGTERM and SIGINT finish what was accepted.");
  return command;
}

int run(int argc, char** argv) {
  CLI::App app("An asynchronous tensor engine.", "troupe");
  app.set_version_flag("--version", std::string(troupe::version()));
  app.require_subcommand(0, 1);
  InfoOptions info_options;
  TrainOptions train_options;
  RlOptions rl_options;
  RunOptions run_options;
  InspectOptions inspect_options;
  ServeOptions serve_options;
  CLI::App& info_command =
      *app.add_subcommand("info", "Show the threads, kernels and devices that troupe would use");
  add_common(info_command, info_options);
  const CLI::App& train_command = add_train(app, train_options);
  const CLI::App& rl_command = add_rl(app, rl_options);
  const CLI::App& run_command = add_run(app, run_options);
  const CLI::App& inspect_command = add_inspect(app, inspect_options);
  const CLI::App& serve_command = add_serve(app, serve_options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? done : bad_usage;
  }
  if (info_command.parsed()) return info(info_options);
  if (train_command.parsed()) return train(train_options);
  if (rl_command.parsed()) return run_rl(rl_options);
  if (run_command.parsed()) return run_model(run_options);
  if (inspect_command.parsed()) return inspect(inspect_options);
  if (serve_command.parsed()) return serve(serve_options);
  std::cerr << app.help();
  return bad_usage;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "troupe: " + printable(error.what()) + '\n';  // One write, so ranks cannot mix.
    return dynamic_cast<const UsageError*>(&error) != nullptr ? bad_usage : run_failed;
  }
}
