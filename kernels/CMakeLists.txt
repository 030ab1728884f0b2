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
  cpu/convert.cpp cpu/convolution.cpp cpu/cpu.cpp cpu/indexing.cpp cpu/integer.cpp cpu/random.cpp
  cpu/winograd.cpp device/host.cpp)
target_include_directories(troupe_kernels SYSTEM PRIVATE ${RANDOM123_INCLUDE_DIR})
target_compile_options(troupe_kernels PRIVATE ${optimised})

# Not CMAKE_LINKER: with clang that is lld, and lld 14 cannot dissolve section groups.
find_program(TROUPE_GNU_LINKER NAMES ld.bfd ld REQUIRED)
mark_as_advanced(TROUPE_GNU_LINKER)

# Builds cpu/real for one type and instruction set. Inline functions are weak symbols, and the
# linker would be free to give an old CPU the AVX-512 copy of one. So each build is linked into a
# single object in which every symbol but the entry point is local.
function(troupe_add_real_kernels name real)
  set(target troupe_kernels_${name})
  add_library(${target} OBJECT
    cpu/real/attention.cpp cpu/real/attention_blocks.cpp cpu/real/attention_gradient.cpp
    cpu/real/normalize.cpp cpu/real/rotate.cpp
    cpu/real/depthwise.cpp cpu/real/optimizer.cpp cpu/real/elementwise.cpp cpu/real/narrow.cpp
    cpu/real/pack.cpp cpu/real/pool.cpp cpu/real/product.cpp cpu/real/recurrent.cpp
    cpu/real/reduce.cpp cpu/real/table.cpp)
  if(name MATCHES avx)
    target_sources(${target} PRIVATE cpu/real/winograd.cpp)
  endif()
  target_link_libraries(${target} PRIVATE troupe_build_options Eigen3::Eigen)
  target_compile_definitions(${target} PRIVATE TROUPE_REAL=${real} TROUPE_KERNEL_ENTRY=${target})
  # g++ cannot see that a loop reads only the part of a scratch array that an earlier loop wrote.
  target_compile_options(${target} PRIVATE ${ARGN} -ffp-contract=off -fno-math-errno ${optimised}
    $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique -Wno-maybe-uninitialized>)
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND name MATCHES avx AND NOT CMAKE_CXX_FLAGS MATCHES sanitize)
    # clang's `flatten` inlines only one level of calls, and would leave a tile's lambdas out of line.
    target_compile_options(${target} PRIVATE "SHELL:-mllvm -inline-threshold=10000")
  endif()
  if(name MATCHES avx512 AND CMAKE_CXX_FLAGS MATCHES "sanitize=.*undefined")
    target_compile_options(${target} PRIVATE -fno-sanitize=undefined)  # The AVX2 copy is checked.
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

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # The sources choose their code by the compiler's macros, so each build also turns off the wider
  # sets that an -march among the user's flags would give it.
  troupe_add_real_kernels(f32_baseline float -mno-avx)
  troupe_add_real_kernels(f64_baseline double -mno-avx)
  troupe_add_real_kernels(f32_avx2 float -mavx2 -mfma -mno-avx512f)
  troupe_add_real_kernels(f32_avx512 float -mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma)
else()
  troupe_add_real_kernels(f32_baseline float)
  troupe_add_real_kernels(f64_baseline double)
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
