# The clients depend on proto/ alone.
add_library(opmux_client STATIC
  cpp/async_calls.cc cpp/builder.cc cpp/channel.cc cpp/client.cc cpp/endpoint.cc cpp/forks.cc
  cpp/grpc_channel.cc cpp/link.cc cpp/local_address.cc cpp/local_channel.cc cpp/local_queue.cc
  cpp/model_loader.cc cpp/prepared_state.cc cpp/request.cc cpp/settings.cc cpp/shared_memory.cc
  cpp/stream.cc cpp/watchdog.cc)
add_library(opmux::client ALIAS opmux_client)
# So that it can be linked into a shared library, such as a Python extension.
set_target_properties(opmux_client PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features(opmux_client PUBLIC cxx_std_17)
target_include_directories(opmux_client
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/cpp>
  PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(opmux_client PUBLIC opmux_proto absl::statusor absl::strings)

opmux_library(opmux_cli
  SOURCES cli/admin_commands.cc cli/bench_command.cc cli/histogram.cc cli/literal.cc cli/load.cc
          cli/npy.cc cli/report.cc cli/requests.cc cli/run_command.cc
  PUBLIC opmux_client opmux_message_file absl::str_format)

add_executable(opmux cli/main.cc)
target_link_libraries(opmux PRIVATE opmux_cli CLI11::CLI11)
target_compile_definitions(opmux PRIVATE OPMUX_VERSION="${PROJECT_VERSION}")

add_executable(example_batch examples/batch.cc)
target_link_libraries(example_batch PRIVATE opmux::client)
