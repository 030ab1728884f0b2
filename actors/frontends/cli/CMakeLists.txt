find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

# These targets see only troupe's public headers.
add_library(troupe_classifier STATIC classifier.cpp dataset.cpp scaling.cpp)
target_include_directories(troupe_classifier INTERFACE .)
target_link_libraries(troupe_classifier PUBLIC troupe::troupe PRIVATE troupe_warnings fmt::fmt)
set_target_properties(troupe_classifier PROPERTIES UNITY_BUILD ON)

add_executable(troupe
  console.cpp crash_log.cpp data_facts.cpp info.cpp inspect.cpp job_runner.cpp log_directory.cpp
  main.cpp progress.cpp ranks.cpp rl.cpp rl_eval.cpp rl_task.cpp run_model.cpp
  generate.cpp serve.cpp setup.cpp train.cpp train_settings.cpp trainer.cpp)
target_link_libraries(troupe PRIVATE
  troupe_classifier troupe_server troupe_warnings CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
# A release must optimise this too. The linker takes the first copy of each inline function, which
# is this one, and the server would then run unoptimised strings, JSON and Asio.
target_compile_options(troupe PRIVATE
  $<$<NOT:$<CONFIG:Release>>:-O0> $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
set_target_properties(troupe PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
