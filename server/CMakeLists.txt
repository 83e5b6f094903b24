# One library for each folder, from the bottom up. Each uses only those above it in this file.

opmux_library(opmux_host
  SOURCES host/address.cc host/flag_support.cc host/limits.cc host/logging.cc host/reach.cc
  PUBLIC opmux_core
  PRIVATE opmux_text_file spdlog::spdlog)

opmux_library(opmux_metrics
  SOURCES metrics/clients.cc metrics/counters.cc metrics/exporter.cc metrics/recommendations.cc
          metrics/stats.cc
  PUBLIC opmux_core
  PRIVATE prometheus-cpp::core)
target_compile_definitions(opmux_metrics PUBLIC OPMUX_VERSION="${PROJECT_VERSION}")

opmux_library(opmux_registry
  SOURCES registry/nearest_name.cc registry/op_scope.cc registry/registry.cc
          registry/resolved_ops.cc
  PUBLIC opmux_core)

opmux_library(opmux_memory
  SOURCES memory/buffer_pool.cc memory/constant_copies.cc memory/gpu_shares.cc
          memory/memory_budget.cc memory/regions.cc memory/weight_store.cc
  PUBLIC opmux_metrics absl::btree)

opmux_library(opmux_graph
  SOURCES graph/builder.cc graph/expander.cc graph/graph.cc graph/known_values.cc graph/lone_call.cc
          graph/passes/fold_sizes.cc graph/passes/fold_weights.cc graph/passes/fuse_elementwise.cc
          graph/passes/fuse_into_products.cc graph/passes/hoist_elementwise.cc
          graph/passes/match_layers.cc graph/passes/merge_permutes.cc graph/passes/pipeline.cc
          graph/passes/put_channels_last.cc graph/passes/remove_unused.cc graph/passes/rewriter.cc
  PUBLIC opmux_memory opmux_registry)

opmux_library(opmux_plan
  SOURCES plan/arena.cc plan/host_evaluator.cc plan/kernel_cache.cc plan/overlap.cc
          plan/placement.cc plan/plan.cc plan/plan_cache.cc plan/plan_memory.cc plan/planner.cc
          plan/steps.cc
  PUBLIC opmux_graph)

opmux_library(opmux_execute
  SOURCES execute/bindings.cc execute/execution.cc execute/executor.cc execute/shared_launch.cc
  PUBLIC opmux_plan)

opmux_library(opmux_schedule
  SOURCES schedule/batcher.cc schedule/device_queue.cc schedule/displacement.cc
          schedule/fair_queue.cc schedule/running_tasks.cc schedule/scheduler.cc
          schedule/stack_cost.cc schedule/workers.cc
  PUBLIC opmux_plan)

opmux_library(opmux_stack
  SOURCES stack/model_call.cc stack/row_proof.cc stack/slicing.cc stack/stack_finder.cc
          stack/stack_kind.cc stack/stack_runner.cc
  PUBLIC opmux_execute opmux_schedule)

opmux_library(opmux_models
  SOURCES models/catalog.cc models/compose.cc models/model_upload.cc models/ops_dir.cc
          models/registrar.cc models/rehearsal.cc models/weights.cc
          models/onnx/einsum.cc models/onnx/elementwise.cc models/onnx/flatten.cc
          models/onnx/importer.cc models/onnx/indexing.cc
          models/onnx/layout.cc models/onnx/lowering.cc models/onnx/network.cc
          models/onnx/reductions.cc models/onnx/resampling.cc models/onnx/sequences.cc
          models/onnx/tensors.cc models/onnx/value.cc models/onnx/windows.cc
  PUBLIC opmux_plan
  PRIVATE opmux_host opmux_onnx_proto)
# Lowering runs once for each plan, and builds in half the time like this.
target_compile_options(opmux_models PRIVATE $<$<CONFIG:Release>:-O1>)

opmux_library(opmux_engine
  SOURCES engine/engine.cc engine/intake.cc engine/prepared_call.cc engine/prepared_calls.cc
          engine/stream_state.cc engine/task_runner.cc
  PUBLIC opmux_models opmux_stack)

opmux_library(opmux_wire
  SOURCES wire/decode.cc wire/definition_file.cc wire/describe.cc wire/encode.cc
          wire/message_decoder.cc wire/peek.cc wire/scan.cc wire/split.cc
  PUBLIC opmux_engine opmux_proto absl::cord
  PRIVATE opmux_message_file)

opmux_library(opmux_service
  SOURCES service/acceptor.cc service/connection_cap.cc service/daemon.cc service/engine_call.cc
          service/exchange.cc service/request_log.cc service/tls.cc service/token.cc
  PUBLIC opmux_wire
  PRIVATE opmux_host OpenSSL::SSL)

opmux_library(opmux_inference
  SOURCES inference/describe.cc inference/infer_call.cc inference/json_outline.cc
          inference/json_reader.cc inference/json_writer.cc inference/protobuf_codec.cc
          inference/repository.cc inference/served_model.cc inference/service.cc
          inference/tensor_io.cc
  PUBLIC opmux_inference_proto opmux_service
  PRIVATE opmux_host opmux_message_file)
target_include_directories(opmux_inference SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
if(OPMUX_SANITIZE)
  # RapidJSON's stack adds to a null pointer to see that it must grow.
  target_compile_options(opmux_inference PRIVATE -fno-sanitize=pointer-overflow)
endif()

opmux_library(opmux_http
  SOURCES http/connection.cc http/door.cc http/loop.cc http/metrics_door.cc
          http/request_reader.cc http/route.cc http/transport.cc
  PUBLIC opmux_host opmux_inference
  PRIVATE OpenSSL::SSL)
target_include_directories(opmux_http SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})

opmux_library(opmux_local
  SOURCES local/call_loop.cc local/connection.cc local/default_sockets.cc local/door.cc
          local/frame_reader.cc local/greeter.cc local/mapping.cc local/outbox.cc
  PUBLIC opmux_host opmux_service)

opmux_library(opmux_rpc
  SOURCES rpc/bytes.cc rpc/call.cc rpc/caller.cc rpc/credentials.cc rpc/crowding.cc rpc/health.cc
          rpc/inflow.cc rpc/methods.cc rpc/probe_server.cc rpc/quick_call.cc rpc/reflection.cc
          rpc/server.cc rpc/traffic.cc
          rpc/dispatch/service.cc rpc/dispatch/stream_call.cc rpc/inference/service.cc
  PUBLIC opmux_host opmux_inference
  PRIVATE absl::synchronization opmux_reflection_proto)

add_executable(opmuxd devices.cc flags.cc main.cc)
target_link_libraries(opmuxd
  PRIVATE opmux_cpu opmux_gpu opmux_http opmux_local opmux_ops opmux_plugin opmux_rpc
          absl::flags absl::flags_parse)
