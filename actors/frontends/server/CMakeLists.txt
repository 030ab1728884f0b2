find_package(nlohmann_json 3.11 REQUIRED)
find_package(ZLIB REQUIRED)

# The server of `troupe serve`. Of the rest of troupe, it includes only the public headers.
add_library(troupe_server STATIC
  compression.cpp connection.cpp elements.cpp http.cpp infer_request.cpp infer_response.cpp json.cpp
  message.cpp request_parser.cpp)
set_target_properties(troupe_server PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
get_target_property(sources troupe_server SOURCES)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP transport)

set(sources
  generation.cpp log.cpp metadata.cpp metrics.cpp model_config.cpp model_folder.cpp
  model_interface.cpp prompt_queue.cpp repository.cpp routes.cpp served_model.cpp server.cpp
  text_format.cpp)
target_sources(troupe_server PRIVATE ${sources})
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP models)

target_include_directories(troupe_server INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_definitions(troupe_server PRIVATE ZLIB_CONST)
target_compile_options(troupe_server PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
target_link_libraries(troupe_server PUBLIC troupe::troupe nlohmann_json::nlohmann_json
  PRIVATE troupe_build_options fmt::fmt ZLIB::ZLIB)
