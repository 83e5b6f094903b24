# The clients depend on the wire contract alone.
add_library(opmux_client STATIC cpp/client.cc cpp/request.cc cpp/shared_memory.cc cpp/stream.cc)
target_include_directories(opmux_client PUBLIC cpp)
target_link_libraries(opmux_client PUBLIC opmux_proto absl::statusor absl::strings)

opmux_library(opmux_cli
  SOURCES cli/literal.cc cli/npy.cc cli/report.cc cli/run_command.cc
  PUBLIC opmux_client absl::str_format)

add_executable(opmux cli/main.cc)
target_link_libraries(opmux PRIVATE opmux_cli CLI11::CLI11)
target_compile_definitions(opmux PRIVATE OPMUX_VERSION="${PROJECT_VERSION}")

add_executable(example_batch examples/batch.cc)
target_link_libraries(example_batch PRIVATE opmux_client)
