# Compiler settings for every target, and the function that declares a library.

if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  message(FATAL_ERROR "opmux has SIMD loops for x86-64 only, not for ${CMAKE_SYSTEM_PROCESSOR}")
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Most of a file's time goes to its headers, in the compiler and in clang-tidy alike.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile each library as one file")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()
find_program(MOLD mold)
if(MOLD)
  add_link_options(-fuse-ld=mold)
endif()
add_link_options(-Wl,--as-needed)

# A contracted multiply-add would make a fused result differ from an unfused one. Loops read a
# tensor's bytes as whichever type of that width suits them, hence no strict aliasing.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-strict-aliasing
                    -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
# GCC takes every copy of an absl::InlinedVector for a read of uninitialised memory.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
# And, in a unity build, each source file for a header.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
# Clang reports each instrumented loop that it cannot unroll.
add_compile_options($<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
# From 18 on, it names some templates otherwise than GCC has named them in Debian's Abseil.
add_compile_options($<$<CXX_COMPILER_ID:Clang>:-fclang-abi-compat=17>)
if(OPMUX_WERROR)
  add_compile_options(-Werror)
endif()
if(OPMUX_SANITIZE)
  add_compile_options(-fsanitize=${OPMUX_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${OPMUX_SANITIZE})
endif()

# opmux_library(name SOURCES ... PUBLIC ... PRIVATE ...)
function(opmux_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()
