if(NOT TARGET Eigen3::Eigen)
  find_package(Eigen3 3.4 REQUIRED NO_MODULE)
endif()
find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)

# Also in a parent project that has chosen no build type.
set(optimised $<$<OR:$<CONFIG:Release>,$<CONFIG:>>:-O3>)
if(CMAKE_CXX_FLAGS MATCHES sanitize)
  set(optimised -O1)  # The rest may be built with less, which would make these crawl.
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)  # Unrolled, the checks take three times as long to build.
    list(APPEND optimised
      "SHELL:-mllvm -unroll-count=1" "SHELL:-mllvm -pragma-unroll-threshold=0" -Wno-pass-failed)
  endif()
endif()

troupe_add_layer(kernels
  cpu/bits.cpp cpu/forest.cpp cpu/fourier.cpp cpu/sampling.cpp cpu/token_choice.cpp
  cpu/convert.cpp cpu/convolution.cpp cpu/cpu.cpp cpu/indexing.cpp cpu/integer.cpp
  cpu/pack_weights.cpp cpu/random.cpp cpu/winograd.cpp device/host.cpp)
target_include_directories(troupe_kernels SYSTEM PRIVATE ${RANDOM123_INCLUDE_DIR})
target_compile_options(troupe_kernels PRIVATE ${optimised})

# Not CMAKE_LINKER: with clang that is lld, and lld 14 cannot dissolve section groups.
find_program(TROUPE_GNU_LINKER NAMES ld.bfd ld REQUIRED)
mark_as_advanced(TROUPE_GNU_LINKER)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(has_neon ON)
endif()

# Builds `sources` for one type and instruction set, with the flags that follow. Inline functions are
# weak symbols, and the linker would be free to give an old CPU the AVX-512 copy of one. So each build
# is linked into a single object in which every symbol but the entry point is local.
function(troupe_add_isa_kernels name real sources)
  set(target troupe_kernels_${name})
  add_library(${target} OBJECT ${sources})
  target_link_libraries(${target} PRIVATE troupe_build_options Eigen3::Eigen)
  target_include_directories(${target} PRIVATE include)
  target_compile_definitions(${target} PRIVATE TROUPE_REAL=${real} TROUPE_KERNEL_ENTRY=${target})
  if(has_neon AND real STREQUAL float)
    target_compile_definitions(${target} PRIVATE TROUPE_NEON)
  endif()
  # g++ cannot see that a loop reads only the part of a scratch array that an earlier loop wrote.
  target_compile_options(${target} PRIVATE ${ARGN} -ffp-contract=off -fno-math-errno ${optimised}
    $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique -Wno-maybe-uninitialized>)
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND (name MATCHES avx OR (has_neon AND real STREQUAL float))
     AND NOT CMAKE_CXX_FLAGS MATCHES sanitize)
    # clang's `flatten` inlines only one level of calls, and would leave a tile's lambdas out of line.
    target_compile_options(${target} PRIVATE "SHELL:-mllvm -inline-threshold=10000")
  endif()
  if(name MATCHES avx512 AND CMAKE_CXX_FLAGS MATCHES "sanitize=.*undefined")
    target_compile_options(${target} PRIVATE -fno-sanitize=undefined)  # The AVX2 copy is checked.
  endif()
  if(TROUPE_FUZZ)  # Their branches depend on sizes alone, and tracing them would take most of the time.
    target_compile_options(${target} PRIVATE -fno-sanitize=fuzzer-no-link)
  endif()
  # The step below needs machine code, whatever a parent project asks for.
  target_compile_options(${target} PRIVATE -fno-lto)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  # Under clang's AddressSanitizer, a whole program must share the second symbol that is kept.
  add_custom_command(OUTPUT ${object}
    COMMAND ${TROUPE_GNU_LINKER} -r --force-group-allocation $<TARGET_OBJECTS:${target}> -o ${object}
    COMMAND ${CMAKE_OBJCOPY} --keep-global-symbol=${target}
            --keep-global-symbol=___asan_globals_registered ${object}
    DEPENDS ${target} $<TARGET_OBJECTS:${target}>
    COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(troupe_kernels PRIVATE ${object})
endfunction()

function(troupe_add_real_kernels name real)
  set(sources
    attention.cpp attention_blocks.cpp attention_gradient.cpp depthwise.cpp elementwise.cpp narrow.cpp
    normalize.cpp optimizer.cpp pack.cpp pool.cpp product.cpp recurrent.cpp reduce.cpp rotate.cpp
    shallow.cpp table.cpp)
  if(real STREQUAL float)
    list(APPEND sources weight_product.cpp)
  endif()
  if(name MATCHES avx OR (has_neon AND real STREQUAL float))
    list(APPEND sources winograd.cpp)
  endif()
  list(TRANSFORM sources PREPEND cpu/real/)
  troupe_add_isa_kernels(${name} ${real} "${sources}" ${ARGN})
endfunction()

function(troupe_add_quantized_kernels name)
  set(sources band.cpp levels.cpp product.cpp rounded.cpp table.cpp tiles.cpp)
  list(TRANSFORM sources PREPEND cpu/quantized/)
  troupe_add_isa_kernels(quantized_${name} float "${sources}" ${ARGN})
  set_target_properties(troupe_kernels_quantized_${name} PROPERTIES UNITY_BUILD ON)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # The sources choose their code by the compiler's macros, so each build also turns off the wider
  # sets that an -march among the user's flags would give it.
  set(avx2 -mavx2 -mfma -mf16c -mno-avx512f -mno-avxvnni)
  set(avx512 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma -mno-avxvnni -mno-avx512vnni)
  troupe_add_real_kernels(f32_baseline float -mno-avx)
  troupe_add_real_kernels(f64_baseline double -mno-avx)
  troupe_add_real_kernels(f32_avx2 float ${avx2})
  troupe_add_real_kernels(f32_avx512 float ${avx512})
  troupe_add_quantized_kernels(baseline -mno-avx)
  troupe_add_quantized_kernels(avx2 ${avx2})
  troupe_add_quantized_kernels(avx2_vnni ${avx2} -mavxvnni)
  troupe_add_quantized_kernels(avx512 ${avx512})
  troupe_add_quantized_kernels(avx512_vnni ${avx512} -mavx512vnni)
else()
  troupe_add_real_kernels(f32_baseline float)
  troupe_add_real_kernels(f64_baseline double)
  troupe_add_quantized_kernels(baseline)
  if(has_neon)
    troupe_add_quantized_kernels(dotprod -march=armv8.2-a+dotprod)
  endif()
endif()

if(TROUPE_CUDA)
  find_package(CUDAToolkit 12 QUIET GLOBAL)
endif()
if(TROUPE_CUDA AND CUDAToolkit_FOUND)
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})  # It came with cuDNN 9.
  if(NOT CUDNN_INCLUDE_DIR)
    message(WARNING "troupe is built without GPUs: their module needs the headers of cuDNN 9 too")
  else()
    if(NOT CMAKE_CUDA_COMPILER)
      set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
    endif()
    add_subdirectory(cuda)
  endif()
endif()
