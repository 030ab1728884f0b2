# A file named *_test.cpp joins a test program by the folder that it is in, so a new one needs no
# entry here. docs/developing.md describes the folders.
find_package(nlohmann_json 3.11 REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)
include(GoogleTest)

# Optimising the tests would take longer than running them.
add_library(troupe_test_options INTERFACE)
target_compile_options(troupe_test_options INTERFACE -O0)
if(CMAKE_CXX_FLAGS MATCHES "sanitize=.*undefined")  # It is for troupe's code, and slow to compile.
  target_compile_options(troupe_test_options INTERFACE -fno-sanitize=undefined)
endif()
target_link_libraries(troupe_test_options INTERFACE troupe_build_options fmt::fmt GTest::gmock)

# The tests share one precompiled header, so they are all compiled with the same flags.
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
add_library(troupe_test_support STATIC
  support/errors.cpp support/events.cpp support/files.cpp support/process.cpp support/tensors.cpp)
target_compile_definitions(troupe_test_support PRIVATE
  TROUPE_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
set(emulator ${CMAKE_CROSSCOMPILING_EMULATOR})
list(TRANSFORM emulator REPLACE ".+" "\"\\0\",")
list(JOIN emulator "" emulator)
set_source_files_properties(support/process.cpp PROPERTIES COMPILE_DEFINITIONS
  "TROUPE_BUILD_TREE=\"${PROJECT_BINARY_DIR}\";TROUPE_EMULATOR=${emulator}")
target_link_libraries(troupe_test_support
  PUBLIC troupe_io troupe_test_options PRIVATE Boost::headers ZLIB::ZLIB)
add_library(troupe_test_headers OBJECT support/headers.cpp)
target_link_libraries(troupe_test_headers PRIVATE
  troupe_test_options Boost::headers nlohmann_json::nlohmann_json)
target_precompile_headers(troupe_test_headers PRIVATE support/headers.hpp)
target_precompile_headers(troupe_test_support REUSE_FROM troupe_test_headers)

# Every program of a ThreadSanitizer build needs this, the command and the examples too.
add_library(troupe_tsan_exceptions STATIC EXCLUDE_FROM_ALL support/tsan_exceptions.cpp)
target_link_libraries(troupe_tsan_exceptions PRIVATE troupe_build_options)
target_link_options(troupe_tsan_exceptions INTERFACE
  LINKER:--wrap=__cxa_end_catch,--wrap=_ZNSt15__exception_ptr13exception_ptr10_M_releaseEv
  LINKER:--wrap=_ZNSt13__future_base12_Result_baseD2Ev)
if(CMAKE_CXX_FLAGS MATCHES sanitize=thread)
  target_link_libraries(troupe_actors INTERFACE $<BUILD_INTERFACE:troupe_tsan_exceptions>)
endif()

# Sets `result` to the files that match a pattern of MATCHING and none of EXCEPT. A pattern also
# matches in the folders below the one that it names.
function(troupe_find_tests result)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "MATCHING;EXCEPT")
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${arg_MATCHING})
  if(arg_EXCEPT)
    file(GLOB_RECURSE excepted CONFIGURE_DEPENDS ${arg_EXCEPT})
    list(REMOVE_ITEM files ${excepted})
  endif()
  set(${result} ${files} PARENT_SCOPE)
endfunction()

# Gives CTest the tests of a program. One that is SINGLE_THREADED has nothing for ThreadSanitizer to
# find, so that build leaves it out.
function(troupe_discover_tests name)
  if(SINGLE_THREADED IN_LIST ARGN AND CMAKE_CXX_FLAGS MATCHES sanitize=thread)
    set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ON)
    return()
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT ${TROUPE_TEST_TIMEOUT}
    ENVIRONMENT ${TROUPE_TEST_ENVIRONMENT})
endfunction()

# Adds a GoogleTest program, made of the sources after its name. It may be SINGLE_THREADED.
function(troupe_add_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg SINGLE_THREADED "" "")
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE troupe_test_support GTest::gmock_main)
  target_precompile_headers(${name} REUSE_FROM troupe_test_headers)
  # Files that are compiled together share the cost of GoogleTest's and Asio's templates.
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 11)
  troupe_discover_tests(${name} ${ARGN})
endfunction()

# These tests of the lower layers run their graphs on a Runtime, so they are in troupe-test-actors.
set(need_a_runtime engine/reference/*_test.cpp io/onnx/*_test.cpp)

# troupe-test-kernels: it needs no other layer, so that .ci/aarch64 has little to compile.
troupe_find_tests(sources MATCHING kernels/*_test.cpp)
add_executable(troupe-test-kernels ${sources})
target_link_libraries(troupe-test-kernels PRIVATE troupe_kernels troupe_test_options GTest::gmock_main)
set_target_properties(troupe-test-kernels PROPERTIES UNITY_BUILD ON)
troupe_discover_tests(troupe-test-kernels SINGLE_THREADED)

# troupe-test-engine: the engine and io.
troupe_find_tests(sources
  MATCHING engine/*_test.cpp io/*_test.cpp
  EXCEPT ${need_a_runtime})
troupe_add_tests(troupe-test-engine SINGLE_THREADED ${sources})
target_link_libraries(troupe-test-engine PRIVATE Eigen3::Eigen PNG::PNG nlohmann_json::nlohmann_json)

# troupe-test-actors: the actors, the command, GPUs and stored files.
if(CMAKE_CXX_FLAGS MATCHES sanitize=thread)
  # These check files, numbers, or actors on a stage, which has one thread. They would only make
  # ThreadSanitizer's build slower.
  set(no_races_to_find
    ${need_a_runtime}
    actors/core/supervisor_test.cpp
    actors/core/tree_test.cpp
    actors/frontends/cli/*_flags_test.cpp
    actors/frontends/cli/info_test.cpp
    actors/frontends/cli/model_test.cpp
    actors/frontends/cli/train_data_test.cpp
    actors/frontends/cli/train_input_test.cpp
    actors/jobs/*_on_ranks_test.cpp
    actors/jobs/rl/collector_test.cpp
    actors/jobs/rl/model_test.cpp
    actors/jobs/rl/replay_buffer_test.cpp
    actors/jobs/rl/weight_publisher_test.cpp
    actors/jobs/serving/*_test.cpp
    actors/jobs/training/resuming_test.cpp
    actors/jobs/training/training_test.cpp
    actors/runtime/budget_test.cpp
    actors/services/remote_*_test.cpp
    gpu/backend_test.cpp
    gpu/memory_test.cpp
    gpu/ops_test.cpp
    gpu/planted_test.cpp
    stored_files/*_test.cpp)
endif()
troupe_find_tests(sources
  MATCHING actors/*_test.cpp gpu/*_test.cpp stored_files/*_test.cpp ${need_a_runtime}
  EXCEPT actors/net/mpi/* actors/testkit/* ${no_races_to_find})
troupe_add_tests(troupe-test-actors ${sources}
  support/faults.cpp support/network.cpp support/ranks.cpp)
target_link_libraries(troupe-test-actors PRIVATE
  troupe::testkit troupe::caf troupe_classifier troupe_server nlohmann_json::nlohmann_json)
target_link_options(troupe-test-actors PRIVATE
  LINKER:--wrap=write,--wrap=fsync,--wrap=rename,--wrap=getpid)
target_compile_definitions(troupe-test-actors PRIVATE TROUPE_PROGRAM="$<TARGET_FILE:troupe>"
  TROUPE_TEST_PYTHON="${PROJECT_SOURCE_DIR}/build/python-tools/bin/python")
add_dependencies(troupe-test-actors troupe)
set_source_files_properties(actors/runtime/caf_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(NOT CMAKE_CXX_FLAGS MATCHES sanitize=thread)
  add_subdirectory(fuzz)
endif()
if(TARGET troupe_cuda)
  add_subdirectory(gpu)
endif()

# troupe-test-kit: the test kit, and the soak tests that run on it.
troupe_find_tests(sources MATCHING actors/testkit/*_test.cpp soak/*_test.cpp)
troupe_add_tests(troupe-test-kit SINGLE_THREADED ${sources})
set_target_properties(troupe-test-kit PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(troupe-test-kit PRIVATE troupe::testkit)
target_compile_definitions(troupe-test-kit PRIVATE
  TROUPE_REPLAY_EXAMPLE="$<TARGET_FILE:example-replay>")
add_dependencies(troupe-test-kit example-replay)

# troupe-test-launches: real ranks, under mpirun. Open MPI is not built for sanitizers, so their
# builds test ranks only over the network in memory of support/network.hpp.
if(TARGET troupe_mpi AND NOT CMAKE_CXX_FLAGS MATCHES sanitize)
  execute_process(COMMAND ${MPIEXEC_EXECUTABLE} --version OUTPUT_VARIABLE launcher ERROR_QUIET)
endif()
if(launcher MATCHES "Open MPI|OpenRTE")
  add_executable(troupe-test-rank actors/net/mpi/rank.cpp)
  target_link_libraries(troupe-test-rank PRIVATE troupe::troupe troupe_warnings MPI::MPI_CXX)
  target_compile_options(troupe-test-rank PRIVATE -O0)
  troupe_add_tests(troupe-test-launches actors/net/mpi/launch_test.cpp)
  target_link_libraries(troupe-test-launches PRIVATE nlohmann_json::nlohmann_json)
  target_compile_definitions(troupe-test-launches PRIVATE
    TROUPE_MPIRUN="${MPIEXEC_EXECUTABLE}" TROUPE_PROGRAM="$<TARGET_FILE:troupe>"
    TROUPE_RANK="$<TARGET_FILE:troupe-test-rank>" TROUPE_STAGES="$<TARGET_FILE:example-stages>"
    TROUPE_TWO_NODES="${CMAKE_CURRENT_SOURCE_DIR}/actors/net/mpi/on-two-nodes")
  add_dependencies(troupe-test-launches troupe troupe-test-rank example-stages)
endif()

# These replace or measure malloc, and a sanitizer has its own. It also cannot start threads after a
# fork.
if(NOT CMAKE_CXX_FLAGS MATCHES sanitize)
  # troupe-test-costs: counts of allocations and wake-ups, running out of memory, and forks.
  troupe_find_tests(sources MATCHING costs/*_test.cpp host/*_test.cpp)
  troupe_add_tests(troupe-test-costs ${sources} costs/allocations.cpp)
  set_source_files_properties(costs/allocations.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(troupe-test-costs PRIVATE troupe::troupe)

  # troupe-endurance: long runs on real threads. CI runs it for a few seconds.
  troupe_find_tests(sources MATCHING soak/endurance*.cpp)
  add_executable(troupe-endurance ${sources})
  set_target_properties(troupe-endurance PROPERTIES UNITY_BUILD ON)
  target_link_libraries(troupe-endurance PRIVATE troupe::troupe troupe_test_support)
  target_precompile_headers(troupe-endurance REUSE_FROM troupe_test_headers)
  target_compile_options(troupe-endurance PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  target_compile_definitions(troupe-endurance PRIVATE TROUPE_PROGRAM="$<TARGET_FILE:troupe>")
  add_dependencies(troupe-endurance troupe)
  add_test(NAME Endurance.Soak COMMAND troupe-endurance soak 3 1)
  add_test(NAME Endurance.Kills COMMAND troupe-endurance kills 3 1)
  set_tests_properties(Endurance.Soak Endurance.Kills PROPERTIES TIMEOUT ${TROUPE_TEST_TIMEOUT})
endif()

if(TARGET troupe_python)
  add_subdirectory(actors/frontends/python)
endif()

# Each benchmark runs just long enough to check its result.
if(TARGET troupe-bench)
  foreach(workload IN ITEMS all-reduce call chain cnn cnn-accuracy cnn-odd fairness growth-ops
      growth-workers lstm mixed-lengths mlp mlp-accuracy mlp-odd peak ppo ppo-solve queue sac schedules
      serve serve-batch serve-batch-odd startup summaries writers writers-open)
    add_test(NAME Workload.${workload} COMMAND troupe-bench ${workload} --threads 2 --brief)
    set_tests_properties(Workload.${workload} PROPERTIES TIMEOUT ${TROUPE_TEST_TIMEOUT})
  endforeach()
endif()

# .ci/package builds these outside. This target only gives clang-tidy their flags.
add_library(troupe_package_sources OBJECT EXCLUDE_FROM_ALL
  package/host.cpp package/old_compiler.cpp package/ranks.cpp package/scorer.cpp package/staged.cpp)
target_link_libraries(troupe_package_sources PRIVATE Eigen3::Eigen troupe::testkit troupe_warnings)

# The same binaries, on CPUs that lack the wider instructions. Sanitizers do not run under qemu.
find_program(QEMU_PROGRAM qemu-x86_64)
if(QEMU_PROGRAM AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64" AND NOT CMAKE_CXX_FLAGS MATCHES sanitize)
  foreach(pair IN ITEMS "Nehalem;baseline" "Haswell;avx2")
    list(GET pair 0 cpu)
    list(GET pair 1 isa)
    add_test(NAME OlderCpu.${cpu}GetsItsKernels
      COMMAND ${QEMU_PROGRAM} -cpu ${cpu} $<TARGET_FILE:troupe> info --json)
    set_tests_properties(OlderCpu.${cpu}GetsItsKernels PROPERTIES
      PASS_REGULAR_EXPRESSION "\"isa\":\"${isa}\"" ENVIRONMENT TROUPE_ISA=avx512)
    add_test(NAME OlderCpu.${cpu}MatchesTheReference
      COMMAND ${QEMU_PROGRAM} -cpu ${cpu} $<TARGET_FILE:troupe-test-actors>
              --gtest_filter=*Reference*/${isa})
    set_tests_properties(OlderCpu.${cpu}MatchesTheReference PROPERTIES
      FAIL_REGULAR_EXPRESSION "SKIPPED|Running 0 tests")
  endforeach()
endif()
