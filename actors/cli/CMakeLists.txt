find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

# These targets see only troupe's public headers.
add_library(troupe_classifier STATIC classifier.cpp dataset.cpp)
target_include_directories(troupe_classifier INTERFACE .)
target_link_libraries(troupe_classifier PUBLIC troupe::troupe PRIVATE troupe_warnings fmt::fmt)

add_executable(troupe commands.cpp job.cpp main.cpp progress.cpp trainer.cpp)
target_compile_definitions(troupe PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")
target_link_libraries(troupe PRIVATE
  troupe_classifier troupe_warnings CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
# Parsing flags and printing a result take long to optimise, and no time to run.
set_source_files_properties(main.cpp commands.cpp PROPERTIES COMPILE_OPTIONS -O0)
