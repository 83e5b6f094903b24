opmux_library(opmux_core
  SOURCES core/attrs.cc core/device.cc core/dtype.cc core/element.cc core/geometry.cc core/op_def.cc
          core/layout.cc core/program.cc core/sequence.cc core/shape.cc core/shared_library.cc
          core/status.cc core/utilization.cc core/version.cc core/walk.cc core/window.cc
  PUBLIC absl::flat_hash_map absl::inlined_vector absl::int128 absl::node_hash_map absl::statusor
         absl::str_format absl::strings Threads::Threads
  PRIVATE ${CMAKE_DL_LIBS})

opmux_library(opmux_ops
  SOURCES ops/builtin_ops.cc ops/elementwise_ops.cc ops/index_ops.cc ops/network_ops.cc
          ops/op_table.cc ops/planning_ops.cc ops/random_ops.cc ops/reduction_ops.cc
          ops/row_rules.cc ops/sequence_ops.cc ops/shape_ops.cc ops/window_ops.cc
  PUBLIC opmux_core)

# Each includes itself once for each instruction set.
set(simd_sources
  cpu/simd/activation_loops.cc cpu/simd/arithmetic_loops.cc cpu/simd/convert_loops.cc
  cpu/simd/fold_loops.cc cpu/simd/math_loops.cc cpu/simd/move_loops.cc cpu/simd/product_loops.cc
  cpu/simd/integer_loops.cc cpu/simd/pixel_loops.cc cpu/simd/row_loops.cc)
set_source_files_properties(${simd_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

opmux_library(opmux_cpu
  SOURCES ${simd_sources}
          cpu/cpu_device.cc cpu/cpu_kernels.cc cpu/gemm/gemm.cc cpu/gemm/product_tiles.cc
          cpu/helper_threads.cc cpu/loops.cc
          cpu/ops/attention_kernel.cc cpu/ops/convolution_kernel.cc cpu/ops/index_kernels.cc
          cpu/ops/interpolate_kernel.cc cpu/ops/matmul_kernels.cc cpu/ops/philox_kernel.cc
          cpu/ops/pooling_kernels.cc cpu/ops/recurrent_kernel.cc cpu/ops/reduction_kernels.cc
          cpu/ops/row_kernels.cc cpu/ops/scan_kernels.cc cpu/ops/scatter_kernel.cc
          cpu/ops/shape_kernels.cc cpu/ops/topk_kernel.cc cpu/pixels/channelwise.cc
          cpu/pixels/direct.cc cpu/pixels/window_table.cc cpu/pixels/winograd.cc
          cpu/program/block_reader.cc
          cpu/program/convert.cc cpu/program/fold.cc cpu/program/formula.cc
          cpu/program/lookup_table.cc cpu/program/program_kernel.cc cpu/program/reducer.cc
          cpu/program/tape.cc cpu/program/tape_runner.cc cpu/target.cc cpu/thread_pool.cc
          cpu/tile_context.cc
  PUBLIC opmux_core
  PRIVATE TBB::tbb hwy::hwy PkgConfig::SLEEF)
# Leaves Highway the four targets of cpu/target.h, with its one-lane target as the fallback.
target_compile_definitions(opmux_cpu PRIVATE
  "HWY_DISABLED_TARGETS=~(HWY_SCALAR|HWY_SSE4|HWY_AVX2|HWY_AVX3)" HWY_BROKEN_EMU128=1)
# These leave their simplest loops to the compiler's vectoriser.
set_source_files_properties(cpu/program/block_reader.cc cpu/ops/scan_kernels.cc core/walk.cc
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
# Otherwise a product's sums stay on the stack, and whole models are too slow to test under ASan.
if(OPMUX_SANITIZE MATCHES address)
  set_source_files_properties(cpu/simd/product_loops.cc
                              PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize-address-use-after-scope")
endif()

opmux_library(opmux_gpu
  SOURCES gpu/allocator.cc gpu/drivers/cuda_driver.cc gpu/drivers/opencl_driver.cc gpu/gpu_device.cc
          gpu/gpu_kernels.cc gpu/gpu_queue.cc gpu/module_cache.cc gpu/ops/copy.cc
          gpu/ops/expressions.cc gpu/ops/fold.cc gpu/ops/index_kernels.cc
          gpu/ops/interpolate_kernel.cc gpu/ops/map.cc gpu/ops/matmul_kernels.cc
          gpu/ops/philox_kernel.cc gpu/ops/program_kernel.cc gpu/ops/reduction_kernels.cc
          gpu/ops/row_kernels.cc gpu/ops/scan_kernels.cc gpu/ops/sequence_kernels.cc
          gpu/ops/shape_kernels.cc gpu/ops/topk_kernel.cc gpu/ops/window_kernels.cc
          gpu/source.cc gpu/staging.cc
  PUBLIC opmux_core absl::btree)
target_include_directories(opmux_gpu SYSTEM PRIVATE ${OPENCL_INCLUDE_DIR})

opmux_library(opmux_plugin SOURCES plugin/plugin.cc plugin/plugin_kernel.cc plugin/view.cc
  PUBLIC opmux_core)

add_library(example_plugin MODULE plugin/example_plugin.c)
set_target_properties(example_plugin PROPERTIES C_STANDARD 99 PREFIX ""
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_link_libraries(example_plugin PRIVATE m)
