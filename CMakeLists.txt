cmake_minimum_required(VERSION 3.25)
project(opmux VERSION 0.1.0 DESCRIPTION "Runs tensor ops for other processes" LANGUAGES C CXX)

option(OPMUX_WERROR "Treat compiler warnings as errors" OFF)
option(OPMUX_TESTS "Build the tests and benchmarks" ON)
set(OPMUX_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

include(cmake/Options.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(proto)
add_subdirectory(kernels)
add_subdirectory(server)
add_subdirectory(client)

include(cmake/Package.cmake)

if(OPMUX_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
