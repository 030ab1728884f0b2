# With TROUPE_FUZZ, each target is a program fuzz-NAME. Otherwise all are replayed by the tests.
if(TROUPE_FUZZ)
  find_package(nlohmann_json 3.11 REQUIRED)
  find_package(ZLIB REQUIRED)
  add_library(troupe_fuzz_driver OBJECT driver.cpp target.cpp ../support/files.cpp)
  target_compile_definitions(troupe_fuzz_driver PRIVATE
    TROUPE_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  target_link_libraries(troupe_fuzz_driver PUBLIC
    troupe_io troupe_build_options fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB)
  target_link_options(troupe_fuzz_driver INTERFACE -fsanitize=fuzzer)
else()
  target_sources(troupe-test-actors PRIVATE replay_test.cpp target.cpp
    ${PROJECT_SOURCE_DIR}/examples/service/protocol.cpp)
  # This only gives clang-tidy their flags.
  add_library(troupe_fuzz_sources OBJECT EXCLUDE_FROM_ALL driver.cpp protobuf_mutator.cpp)
  target_link_libraries(troupe_fuzz_sources PRIVATE troupe_io troupe_build_options)
endif()

# Adds NAME.cpp. Its fuzzer also gets the sources after the name.
function(troupe_add_fuzz_target name)
  if(TROUPE_FUZZ)
    add_executable(fuzz-${name} ${name}.cpp ${ARGN})
    target_link_libraries(fuzz-${name} PRIVATE troupe_fuzz_driver)
  else()
    target_sources(troupe-test-actors PRIVATE ${name}.cpp)
  endif()
endfunction()

troupe_add_fuzz_target(events)
troupe_add_fuzz_target(idx)
troupe_add_fuzz_target(messages ../../examples/service/protocol.cpp)
if(TROUPE_FUZZ)
  target_link_libraries(fuzz-messages PRIVATE troupe_testkit)
endif()
troupe_add_fuzz_target(npy)
troupe_add_fuzz_target(npz)
troupe_add_fuzz_target(onnx protobuf_mutator.cpp)
troupe_add_fuzz_target(safetensors)
troupe_add_fuzz_target(table)
troupe_add_fuzz_target(tfrecord)
