# Each example is also a test, which runs in the build tree with any arguments after `output`.
# `output` is a pattern for all that the example must print. If it is empty, the exit status decides.
function(troupe_add_example name source output)
  add_executable(example-${name} ${source})
  target_link_libraries(example-${name} PRIVATE troupe::troupe troupe_warnings)
  target_compile_options(example-${name} PRIVATE -O0)
  if(name STREQUAL dot)  # Later examples reuse this one's precompiled headers.
    target_precompile_headers(example-dot PRIVATE <troupe/troupe.hpp> <iostream>)
  elseif(TARGET example-dot)
    target_precompile_headers(example-${name} REUSE_FROM example-dot)
  endif()
  add_test(NAME Example.${name} COMMAND example-${name} ${ARGN})
  set_tests_properties(Example.${name} PROPERTIES
    TIMEOUT ${TROUPE_TEST_TIMEOUT} ENVIRONMENT "${TROUPE_TEST_ENVIRONMENT}")
  if(output)
    set_tests_properties(Example.${name} PROPERTIES PASS_REGULAR_EXPRESSION "^${output}\n$")
  endif()
endfunction()

troupe_add_example(replay replay.cpp "[0-9]+ messages, [1-9][0-9]* restarts, loss 0.0[0-9]*\n[0-9a-f]+" 5)
target_link_libraries(example-replay PRIVATE troupe::testkit)
# Sanitizer builds need only example-replay, which a test runs. The tests cover the others' code.
if(CMAKE_CXX_FLAGS MATCHES sanitize)
  return()
endif()

troupe_add_example(dot dot.cpp "")
troupe_add_example(custom-op custom_op.cpp "softsign\\(3\\) = 0.75, slope 0.0625")
troupe_add_example(regression regression.cpp "slope 2, intercept -1")
troupe_add_example(many-writers many_writers.cpp "")
troupe_add_example(dot-workers dot_workers.cpp "" runs/dot-workers)
troupe_add_example(thread-budget thread_budget.cpp "")
troupe_add_example(stages stages.cpp "")
troupe_add_example(memory-scopes memory_scopes.cpp "")
troupe_add_example(server server.cpp "0.5 0.5 0 \nshape_mismatch[^\n]*")
troupe_add_example(dqn dqn.cpp "")
troupe_add_example(population population.cpp "")
troupe_add_example(self-play self_play.cpp "")
# Debian's CMake package for MuJoCo needs headers that it does not install.
find_library(MUJOCO_LIBRARY mujoco)
find_path(MUJOCO_INCLUDE_DIR mujoco/mujoco.h)
if(MUJOCO_LIBRARY AND MUJOCO_INCLUDE_DIR)
  troupe_add_example(mujoco mujoco.cpp "" ${CMAKE_CURRENT_SOURCE_DIR}/mujoco_arm.xml)
  target_include_directories(example-mujoco SYSTEM PRIVATE ${MUJOCO_INCLUDE_DIR})
  target_link_libraries(example-mujoco PRIVATE ${MUJOCO_LIBRARY})
endif()
troupe_add_example(characters characters.cpp "" lstm 20)
add_test(NAME Example.characters-transformer COMMAND example-characters transformer 20)
set_tests_properties(Example.characters-transformer PROPERTIES
  TIMEOUT ${TROUPE_TEST_TIMEOUT} ENVIRONMENT "${TROUPE_TEST_ENVIRONMENT}")

file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
add_custom_command(OUTPUT docs.cpp
  COMMAND ${CMAKE_COMMAND} "-DPAGES=${pages}" -DOUTPUT=docs.cpp
          -P ${CMAKE_CURRENT_SOURCE_DIR}/extract_docs.cmake
  DEPENDS ${pages} extract_docs.cmake VERBATIM)
troupe_add_example(docs docs.cpp "")
# The language model that docs/generating.md loads.
file(COPY ${PROJECT_SOURCE_DIR}/tests/data/decoders/gpt2 DESTINATION .)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
target_link_libraries(example-docs PRIVATE Eigen3::Eigen troupe::caf troupe::testkit)
