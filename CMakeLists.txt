cmake_minimum_required(VERSION 3.25)
include(.cmake/compiler.cmake)
include(.cmake/packages.cmake)
troupe_choose_compiler(troupe_languages)
project(troupe VERSION 0.1.0 DESCRIPTION "An asynchronous tensor engine" LANGUAGES ${troupe_languages})

option(TROUPE_BUILD_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
option(TROUPE_BUILD_COMMAND "Build the program troupe" ${PROJECT_IS_TOP_LEVEL})
option(TROUPE_INSTALL "Give troupe install rules" ${PROJECT_IS_TOP_LEVEL})
option(TROUPE_MPI "Build the MPI module, if MPI is found" ON)
option(TROUPE_CUDA "Build the CUDA module, if the toolkit and cuDNN are found" ON)
option(TROUPE_PYTHON "Build the Python package, if Python's headers and nanobind are found" ${PROJECT_IS_TOP_LEVEL})
option(TROUPE_FUZZ "Build the fuzzers, in place of the tests. It needs the preset fuzz" OFF)
option(TROUPE_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

set(troupe_parts library)
if(TROUPE_BUILD_COMMAND OR TROUPE_BUILD_TESTS)
  list(APPEND troupe_parts command)
endif()
if(SKBUILD)  # pip is building the Python package.
  list(APPEND troupe_parts python)
elseif(PROJECT_IS_TOP_LEVEL OR TROUPE_BUILD_TESTS)
  list(APPEND troupe_parts testkit)
endif()
troupe_require_packages(${troupe_parts})

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  # Kernels ask for -O3 themselves. Elsewhere it only costs build time.
  string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  find_program(CCACHE_PROGRAM ccache)
  if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
  endif()
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)  # There are none, and clang's scanner is a package apart.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# A parent project's own copies are used, if it has them.
if(NOT TARGET Boost::headers OR TROUPE_INSTALL)
  find_package(Boost 1.81 REQUIRED)
endif()
if(NOT TARGET fmt::fmt)
  find_package(fmt REQUIRED)
endif()
if(testkit IN_LIST troupe_parts)
  find_package(GTest 1.12 REQUIRED CONFIG)
elseif(NOT TARGET GTest::gmock AND NOT SKBUILD)
  find_package(GTest 1.12 QUIET CONFIG GLOBAL)
endif()

add_library(troupe_warnings INTERFACE)
target_compile_options(troupe_warnings INTERFACE
  -Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers
  $<$<BOOL:${TROUPE_WARNINGS_AS_ERRORS}>:-Werror>)
# clang would warn of a deprecated call inside libstdc++ 12's own stable_sort.
target_compile_options(troupe_warnings INTERFACE $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-U__DEPRECATED>)

# For troupe's own sources, which name private headers by their path from the top.
add_library(troupe_build_options INTERFACE)
target_link_libraries(troupe_build_options INTERFACE troupe_warnings)
target_compile_features(troupe_build_options INTERFACE cxx_std_20)
target_compile_options(troupe_build_options INTERFACE -fno-semantic-interposition)
# troupe relies on NaN, infinities and the order of sums, even if the user's flags have -ffast-math.
# Given g++'s flag, clang would assume that floating point traps, and stop vectorising.
target_compile_options(troupe_build_options INTERFACE -fno-finite-math-only
  $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-unsafe-math-optimizations>
  $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-fno-associative-math -fno-reciprocal-math -fsigned-zeros>)
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # The compiler would fuse multiplications and additions, and a seed would give other numbers.
  target_compile_options(troupe_build_options INTERFACE -ffp-contract=off)
endif()
target_include_directories(troupe_build_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_definitions(troupe_build_options INTERFACE TROUPE_VERSION="${PROJECT_VERSION}")

# An installed troupe finds these by their files: see .cmake/troupe-config.cmake.in.
function(troupe_use_privately target)
  foreach(library IN LISTS ARGN)
    target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:${library}>)
  endforeach()
endfunction()

function(troupe_add_layer name)
  add_library(troupe_${name} STATIC ${ARGN})
  target_compile_features(troupe_${name} PUBLIC cxx_std_20)
  target_include_directories(troupe_${name} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  troupe_use_privately(troupe_${name} troupe_build_options)
endfunction()

# Each folder is one translation unit, so that templates are instantiated once for it.
function(troupe_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # g++ takes the files of a unit for headers.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    string(REPLACE / _ group ${folder})
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

add_subdirectory(kernels)
add_subdirectory(engine)
add_subdirectory(io)
add_subdirectory(actors)

if(TROUPE_INSTALL)
  include(.cmake/package.cmake)
endif()
if(PROJECT_IS_TOP_LEVEL AND TARGET troupe AND NOT SKBUILD AND NOT CMAKE_CXX_FLAGS MATCHES sanitize)
  add_subdirectory(tests/bench)
endif()
if(TROUPE_FUZZ)
  add_subdirectory(tests/fuzz)
elseif(TROUPE_BUILD_TESTS)
  enable_testing()
  set(TROUPE_TEST_TIMEOUT 60)
  if(CMAKE_CROSSCOMPILING_EMULATOR)
    set(TROUPE_TEST_TIMEOUT 1200)
  endif()
  if(CMAKE_CXX_FLAGS MATCHES sanitize)
    set(TROUPE_TEST_TIMEOUT 300)
    add_compile_definitions(TROUPE_SANITIZED)
    if(CMAKE_CXX_FLAGS MATCHES sanitize=thread)
      add_compile_definitions(TROUPE_THREAD_SANITIZED)
    else()  # Only here does optimising save the tests more time than it takes.
      target_compile_options(troupe_engine PRIVATE -O1)
    endif()
  endif()
  set(TROUPE_TEST_ENVIRONMENT TSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/tests/support/tsan.supp)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
