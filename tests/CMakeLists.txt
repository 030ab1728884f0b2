find_package(nlohmann_json 3.11 REQUIRED)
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

function(troupe_add_tests name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE troupe_test_support GTest::gmock_main)
  target_precompile_headers(${name} REUSE_FROM troupe_test_headers)
  # Files that are compiled together share the cost of GoogleTest's and Asio's templates.
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 11)
  # Programs with one thread have nothing for ThreadSanitizer to find.
  if(CMAKE_CXX_FLAGS MATCHES sanitize=thread AND name MATCHES "-(engine|kit)$")
    set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ON)
    return()
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT ${TROUPE_TEST_TIMEOUT}
    ENVIRONMENT ${TROUPE_TEST_ENVIRONMENT})
endfunction()

troupe_add_tests(troupe-test-engine
  kernels/arithmetic_test.cpp
  engine/autodiff_test.cpp engine/graph_test.cpp engine/image_ops_test.cpp engine/nn_test.cpp
  engine/ops_test.cpp engine/optim_test.cpp engine/optimizing_test.cpp engine/plan_test.cpp
  engine/property_test.cpp engine/random_test.cpp engine/sharing_test.cpp engine/tensor_test.cpp
  io/arrays_test.cpp io/checkpoint_test.cpp io/dataset_test.cpp io/events_test.cpp io/idx_test.cpp
  io/columns_test.cpp io/kinds_test.cpp io/shards_test.cpp
  io/round_trip_test.cpp io/tables_test.cpp io/tfrecord_test.cpp)
target_link_libraries(troupe-test-engine PRIVATE PNG::PNG nlohmann_json::nlohmann_json)

troupe_add_tests(troupe-test-actors
  actors/services/arrays/array_test.cpp actors/core/blocking_pool_test.cpp actors/runtime/caf_test.cpp
  actors/services/checkpoints/checkpoint_directory_test.cpp actors/services/session/custom_op_test.cpp actors/services/summary/event_files_test.cpp
  actors/core/fast_paths_test.cpp actors/services/summary/log_directory_test.cpp actors/core/mailbox_test.cpp
  actors/services/arrays/memory_test.cpp actors/runtime/observing_test.cpp actors/services/queues/pipeline_test.cpp actors/services/queues/queue_test.cpp
  actors/services/session/random_graph_test.cpp actors/runtime/runtime_test.cpp actors/services/session/session_limits_test.cpp
  actors/services/session/session_test.cpp actors/core/shutdown_test.cpp actors/services/summary/summary_test.cpp actors/runtime/threads_test.cpp
  actors/core/unheard_test.cpp actors/services/variables/variables_test.cpp actors/frontends/cli/logdir_test.cpp actors/frontends/cli/rl_test.cpp
  actors/frontends/cli/train_test.cpp actors/net/collectives_test.cpp actors/net/jobs.cpp actors/net/learning_test.cpp
  actors/net/network.cpp actors/net/stopping_test.cpp gpu/learning_test.cpp gpu/runs_test.cpp
  actors/jobs/rl/agent_test.cpp actors/jobs/rl/gymnasium_test.cpp actors/jobs/rl/pieces_test.cpp actors/runtime/hosting_test.cpp
  support/faults.cpp)
if(NOT CMAKE_CXX_FLAGS MATCHES sanitize=thread)  # These test files, numbers, or actors on a stage.
  target_sources(troupe-test-actors PRIVATE
    actors/runtime/budget_test.cpp actors/services/session/reference_ops_test.cpp actors/services/session/reference_training_test.cpp
    actors/jobs/training/resuming_test.cpp actors/core/supervisor_test.cpp actors/jobs/training/training_test.cpp
    actors/core/tree_test.cpp actors/frontends/cli/info_test.cpp actors/frontends/cli/model_test.cpp actors/frontends/cli/train_data_test.cpp
    actors/frontends/cli/train_input_test.cpp actors/net/handles_test.cpp gpu/backend_test.cpp gpu/memory_test.cpp
    gpu/ops_test.cpp gpu/planted_test.cpp actors/jobs/rl/collector_test.cpp actors/jobs/rl/reference_rl_test.cpp
    actors/jobs/serving/batcher_test.cpp io/onnx/onnx_export_test.cpp io/onnx/onnx_import_test.cpp
    io/onnx/onnx_nodes_test.cpp io/onnx/onnx_numbers_test.cpp actors/jobs/serving/swap_test.cpp)
  add_subdirectory(fuzz)
endif()
target_link_libraries(troupe-test-actors PRIVATE
  troupe::testkit troupe::caf troupe_classifier nlohmann_json::nlohmann_json)
target_link_options(troupe-test-actors PRIVATE
  LINKER:--wrap=write,--wrap=fsync,--wrap=rename,--wrap=getpid)
target_compile_definitions(troupe-test-actors PRIVATE TROUPE_PROGRAM="$<TARGET_FILE:troupe>"
  TROUPE_TEST_PYTHON="${PROJECT_SOURCE_DIR}/build/python-tools/bin/python")
add_dependencies(troupe-test-actors troupe)
if(TARGET example-service)
  target_sources(troupe-test-actors PRIVATE examples/service_test.cpp)
  target_compile_definitions(troupe-test-actors PRIVATE TROUPE_SERVICE="$<TARGET_FILE:example-service>")
  add_dependencies(troupe-test-actors example-service)
endif()
set_source_files_properties(actors/runtime/caf_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(TARGET troupe_cuda)
  add_subdirectory(gpu)
endif()

troupe_add_tests(troupe-test-kit
  soak/agent_soak_test.cpp soak/compute_soak_test.cpp soak/files_soak_test.cpp
  soak/messages_soak_test.cpp soak/tree_soak_test.cpp
  actors/testkit/explore_test.cpp actors/testkit/faults_test.cpp actors/testkit/matchers_test.cpp
  actors/testkit/planted_bugs_test.cpp actors/testkit/stage_test.cpp)
set_target_properties(troupe-test-kit PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(troupe-test-kit PRIVATE troupe::testkit)
target_compile_definitions(troupe-test-kit PRIVATE
  TROUPE_REPLAY_EXAMPLE="$<TARGET_FILE:example-replay>")
add_dependencies(troupe-test-kit example-replay)

# Open MPI is not built for sanitizers. The tests above run all but the module under them.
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

# A sanitizer has its own malloc, cannot start threads after a fork, and would make the workloads take minutes.
if(NOT CMAKE_CXX_FLAGS MATCHES sanitize)
  troupe_add_tests(troupe-test-costs costs/allocations.cpp costs/costs_test.cpp
    host/exhaustion_test.cpp host/fork_test.cpp)
  set_source_files_properties(costs/allocations.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(troupe-test-costs PRIVATE troupe::troupe)

  file(GLOB release_tests CONFIGURE_DEPENDS release/*/*_test.cpp)
  troupe_add_tests(troupe-test-release ${release_tests})
  target_link_libraries(troupe-test-release PRIVATE
    troupe::testkit troupe::caf nlohmann_json::nlohmann_json)
  target_compile_definitions(troupe-test-release PRIVATE TROUPE_PROGRAM="$<TARGET_FILE:troupe>"
    TROUPE_TEST_PYTHON="${PROJECT_SOURCE_DIR}/build/python-tools/bin/python")
  add_dependencies(troupe-test-release troupe)

  add_executable(troupe-endurance soak/endurance.cpp soak/endurance_kills.cpp
    soak/endurance_learning.cpp soak/endurance_logging.cpp soak/endurance_serving.cpp)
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
if(TARGET troupe-bench)
  foreach(workload IN ITEMS all-reduce call chain cnn cnn-accuracy cnn-odd fairness growth-ops
      growth-workers mlp mlp-accuracy mlp-odd peak ppo ppo-solve queue schedules serve serve-batch
      serve-batch-odd startup summaries writers writers-open)
    add_test(NAME Workload.${workload} COMMAND troupe-bench ${workload} --threads 2 --brief)
    set_tests_properties(Workload.${workload} PROPERTIES TIMEOUT ${TROUPE_TEST_TIMEOUT})
  endforeach()
endif()

# .ci/package builds these outside. This target only gives clang-tidy their flags.
add_library(troupe_package_sources OBJECT EXCLUDE_FROM_ALL
  package/host.cpp package/old_compiler.cpp package/ranks.cpp package/scorer.cpp package/staged.cpp)
target_link_libraries(troupe_package_sources PRIVATE troupe::testkit troupe_warnings)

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
