opmux_library(opmux_registry
  SOURCES registry/composite.cc registry/nearest_name.cc registry/op_scope.cc registry/registry.cc
  PUBLIC opmux_core)

opmux_library(opmux_metrics
  SOURCES metrics/clients.cc metrics/counters.cc metrics/exporter.cc metrics/recommendations.cc metrics/stats.cc
  PUBLIC opmux_core
  PRIVATE prometheus-cpp::pull)
target_compile_definitions(opmux_metrics PUBLIC OPMUX_VERSION="${PROJECT_VERSION}")

opmux_library(opmux_engine
  SOURCES engine/batcher.cc engine/buffer_pool.cc engine/catalog.cc engine/constant_copies.cc
          engine/engine.cc engine/execution.cc engine/executor.cc engine/expander.cc engine/fair_queue.cc engine/fusion.cc
          engine/graph.cc engine/kernel_cache.cc engine/memory_budget.cc engine/overlap.cc
          engine/placement.cc engine/plan.cc engine/plan_cache.cc engine/plan_memory.cc
          engine/preparer.cc engine/regions.cc engine/scheduler.cc engine/shared_launch.cc
          engine/stream_state.cc
  PUBLIC opmux_metrics opmux_registry absl::btree)

opmux_library(opmux_host
  SOURCES host/address.cc host/flag_support.cc host/limits.cc host/logging.cc
  PUBLIC opmux_core
  PRIVATE spdlog::spdlog)

opmux_library(opmux_rpc
  SOURCES rpc/acceptor.cc rpc/batch_job.cc rpc/call.cc rpc/credentials.cc rpc/daemon.cc
          rpc/decode.cc rpc/describe.cc rpc/dispatch_service.cc
          rpc/encode.cc rpc/execute_call.cc rpc/health.cc rpc/mapping.cc rpc/memory_socket.cc
          rpc/ops_dir.cc rpc/quick_call.cc rpc/request_log.cc rpc/server.cc
          rpc/split_cache.cc rpc/stream_call.cc rpc/wire_scan.cc
          rpc/wire_split.cc
  PUBLIC opmux_engine opmux_host opmux_proto
  PRIVATE opmux_message_file absl::synchronization gRPC::grpc++_reflection OpenSSL::SSL)

add_executable(opmuxd devices.cc flags.cc main.cc)
target_link_libraries(opmuxd
  PRIVATE opmux_cpu opmux_gpu opmux_ops opmux_plugin opmux_rpc absl::flags absl::flags_parse)
