find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

# These targets see only troupe's public headers.
add_library(troupe_classifier STATIC classifier.cpp dataset.cpp scaling.cpp)
target_include_directories(troupe_classifier INTERFACE .)
target_link_libraries(troupe_classifier PUBLIC troupe::troupe PRIVATE troupe_warnings fmt::fmt)
set_target_properties(troupe_classifier PROPERTIES UNITY_BUILD ON)

add_executable(troupe
  console.cpp crash_log.cpp data_facts.cpp info.cpp inspect.cpp job_runner.cpp log_directory.cpp
  main.cpp progress.cpp ranks.cpp rl.cpp rl_eval.cpp rl_settings.cpp rl_tasks.cpp run_model.cpp
  generate.cpp serve.cpp setup.cpp train.cpp train_settings.cpp trainer.cpp)
target_link_libraries(troupe PRIVATE
  troupe_classifier troupe_server troupe_warnings CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
# Parsing flags and printing a result take long to optimise, and no time to run.
target_compile_options(troupe PRIVATE -O0 $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
set_target_properties(troupe PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# The event loop runs the Asio functions that the linker finds first, so these must be optimised.
set_source_files_properties(serve.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
