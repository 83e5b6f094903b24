find_package(GTest CONFIG REQUIRED)

opmux_library(opmux_test_support
  SOURCES support/guard_device.cc support/guard_gpu.cc support/runner.cc support/target.cc
          support/values.cc kernels/ops/elementwise_reference.cc
  PUBLIC opmux_cpu opmux_engine opmux_gpu opmux_ops)

opmux_library(opmux_test_fixtures SOURCES kernels/ops/kernel_test.cc support/random_graph.cc
  PUBLIC opmux_test_support GTest::gmock)
target_compile_options(opmux_test_fixtures PRIVATE -O1)

# opmux_test(name SOURCES ... LIBRARIES ...). Tests build at -O1, in half the time.
function(opmux_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} GTest::gmock_main)
  target_compile_options(${name} PRIVATE -O1)
  gtest_discover_tests(${name} NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES TIMEOUT 1200)
endfunction()
include(GoogleTest)

opmux_test(kernel_tests
  SOURCES kernels/core/core_test.cc kernels/core/lru_cache_test.cc kernels/cpu/thread_pool_test.cc
          kernels/ops/elementwise_test.cc kernels/ops/invariance_test.cc
          kernels/ops/known_faults_test.cc
          kernels/ops/network_test.cc kernels/ops/op_rules_test.cc kernels/ops/reduction_test.cc
          kernels/ops/integer_test.cc kernels/ops/sequence_test.cc kernels/ops/shape_test.cc
          kernels/ops/window_test.cc kernels/plugin/plugin_test.cc
  LIBRARIES opmux_plugin opmux_test_fixtures)

opmux_test(server_tests
  SOURCES server/engine/engine_test.cc server/engine/packing_test.cc
          server/engine/prepared_calls_test.cc server/execute/same_bits_test.cc
          server/graph/passes_test.cc server/host/host_test.cc server/memory/memory_test.cc
          server/metrics/stats_test.cc server/plan/arena_test.cc server/plan/plan_test.cc
          server/registry/registry_test.cc server/schedule/policy_test.cc
          server/schedule/device_queue_test.cc
          server/schedule/running_tasks_test.cc server/schedule/stacks_test.cc
  LIBRARIES opmux_host opmux_test_fixtures)

opmux_test(gpu_tests
  SOURCES kernels/gpu/cuda_test.cc kernels/gpu/memory_test.cc kernels/gpu/results_test.cc
          kernels/gpu/watched_driver.cc server/engine/gpu_pool_test.cc
  LIBRARIES opmux_test_fixtures)
find_path(CUDA_INCLUDE_DIR cublas_v2.h PATHS /usr/local/cuda/include)
if(CUDA_INCLUDE_DIR)
  target_include_directories(gpu_tests SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
endif()

opmux_test(client_tests
  SOURCES client/builder_test.cc client/formats_test.cc client/load_test.cc
          client/message_file_test.cc client/plain_text_test.cc
  LIBRARIES opmux_cli)

opmux_library(opmux_test_process SOURCES support/process.cc PUBLIC opmux_client)
add_dependencies(opmux_test_process opmux opmuxd)

opmux_library(opmux_fuzz_targets
  SOURCES fuzz/inference_target.cc fuzz/local_target.cc fuzz/npy_target.cc fuzz/onnx_target.cc
          fuzz/request_mutator.cc fuzz/request_target.cc
  PRIVATE opmux_cli opmux_http opmux_local opmux_onnx_proto opmux_test_support)
target_compile_options(opmux_fuzz_targets PRIVATE -O1)

opmux_test(e2e_tests
  SOURCES e2e/calls.cc e2e/cli_test.cc e2e/composite_test.cc e2e/execute_test.cc e2e/gpu_test.cc
          e2e/library_test.cc e2e/lifecycle_test.cc e2e/load_test.cc e2e/local_test.cc
          e2e/manual_test.cc e2e/observe_test.cc e2e/op_reference_test.cc e2e/own_ops_test.cc
          e2e/plain_ops_test.cc e2e/prepared_test.cc e2e/shared_test.cc e2e/stream_test.cc
          fuzz/fuzz_test.cc server/rpc/inflow_test.cc server/wire/wire_test.cc
  LIBRARIES opmux_cli opmux_fuzz_targets opmux_rpc opmux_test_process opmux_test_support)
target_compile_definitions(e2e_tests PRIVATE OPMUX_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  OPMUX_BINARY_DIR="${PROJECT_BINARY_DIR}" OPMUX_CMAKE="${CMAKE_COMMAND}"
  OPMUX_GENERATOR="${CMAKE_GENERATOR}" OPMUX_CXX="${CMAKE_CXX_COMPILER}"
  OPMUX_SANITIZE="${OPMUX_SANITIZE}")
# The same again, with daemons that take calls only over gRPC.
gtest_discover_tests(e2e_tests TEST_PREFIX "grpc/" TEST_FILTER "-Fuzz.*:Docs.*:Inflow*:Manual.*:Local*:Wire*"
                     NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                     PROPERTIES TIMEOUT 1200 ENVIRONMENT OPMUX_TEST_DOOR=grpc)
add_executable(holding_client e2e/holding_client.cc)
target_link_libraries(holding_client PRIVATE opmux_client)
add_library(stand_in_cuda MODULE e2e/stand_in_cuda.cc e2e/stand_in_cuda_defaults.cc)
target_include_directories(stand_in_cuda PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(stand_in_cuda PROPERTIES PREFIX "" UNITY_BUILD OFF
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_dependencies(e2e_tests example_batch example_plugin holding_client stand_in_cuda)

# Tools, which ./dev builds when it needs them.
add_executable(sweep EXCLUDE_FROM_ALL kernels/ops/sweep.cc)
target_link_libraries(sweep PRIVATE opmux_test_support CLI11::CLI11)

add_executable(fuzzer EXCLUDE_FROM_ALL fuzz/fuzzer.cc)
target_link_libraries(fuzzer PRIVATE opmux_fuzz_targets protobuf::libprotobuf)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)

add_executable(echo_server EXCLUDE_FROM_ALL bench/echo_server.cc)
target_link_libraries(echo_server PRIVATE opmux_host opmux_proto absl::synchronization)
add_executable(call_bench EXCLUDE_FROM_ALL bench/call_bench.cc)
target_link_libraries(call_bench PRIVATE opmux_test_process)
add_executable(infer_bench EXCLUDE_FROM_ALL bench/infer_bench.cc)
target_link_libraries(infer_bench PRIVATE opmux_inference_proto opmux_test_process)
add_executable(local_bench EXCLUDE_FROM_ALL bench/local_bench.cc)
target_link_libraries(local_bench PRIVATE opmux_client)
add_executable(kernel_bench EXCLUDE_FROM_ALL bench/kernel_bench.cc)
target_link_libraries(kernel_bench PRIVATE opmux_cli opmux_wire opmux_test_support)
add_executable(gpu_bench EXCLUDE_FROM_ALL bench/gpu_bench.cc)
target_link_libraries(gpu_bench PRIVATE opmux_test_process)
add_executable(data_bench EXCLUDE_FROM_ALL bench/data_bench.cc)
target_link_libraries(data_bench PRIVATE opmux_cli opmux_test_process)
add_executable(wire_bench EXCLUDE_FROM_ALL bench/wire_bench.cc)
target_link_libraries(wire_bench PRIVATE opmux_host opmux_test_process opmux_test_support opmux_wire)
add_custom_target(benchmarks
  DEPENDS call_bench data_bench echo_server gpu_bench infer_bench kernel_bench local_bench wire_bench)
