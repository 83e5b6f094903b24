// A plugin that shows each kind of addition. Build and load it with:
//
//   cc -O2 -shared -fPIC example_plugin.c -o example_plugin.so -lm
//   opmuxd --plugins=./example_plugin.so
#include <math.h>
#include <stdio.h>

#include "opmux_plugin.h"

// A new op. It has a shape rule, so its kernel sees whole tensors.

static int InferBincount(opmux_call* call) {
  if (call->inputs[0].rank != 1) {
    snprintf(call->error, sizeof call->error, "x has rank %u but must be a vector",
             call->inputs[0].rank);
    return 1;
  }
  call->outputs[0] = (opmux_tensor){OPMUX_I64, 1, {call->attrs[0].integer}};
  return 0;
}

static int Bincount(opmux_call* call) {
  const volatile int64_t* x = call->inputs[0].data;
  int64_t* counts = call->outputs[0].data;
  const int64_t bins = call->outputs[0].shape[0];
  for (int64_t bin = 0; bin < bins; ++bin) counts[bin] = 0;
  for (int64_t i = 0; i < call->inputs[0].shape[0]; ++i) {
    const int64_t bin = x[i];
    if (bin < 0 || bin >= bins) {
      snprintf(call->error, sizeof call->error, "%lld is in no bin", (long long)bin);
      return 1;
    }
    ++counts[bin];
  }
  return 0;
}

// A newer version of a built-in op, with an attribute. It is elementwise, so the daemon broadcasts
// its inputs and shares its elements among threads.

static int Softsign(opmux_call* call) {
  const float* x = call->inputs[0].data;
  float* y = call->outputs[0].data;
  const float knee = (float)call->attrs[0].number;
  for (int64_t i = 0; i < call->outputs[0].shape[0]; ++i) {
    y[i] = isinf(x[i]) ? copysignf(1, x[i]) : x[i] / (knee + fabsf(x[i]));
  }
  return 0;
}

// A kernel for a dtype that a built-in op lacks: linear on i32, a tile for each row.

static void LinearRow(void* state, int64_t row) {
  const opmux_call* call = state;
  const int64_t n = call->inputs[1].shape[0];
  const int64_t k = call->inputs[1].shape[1];
  const uint32_t* x = call->inputs[0].data;  // Unsigned, so that it wraps.
  const uint32_t* weight = call->inputs[1].data;
  const uint32_t* bias = call->input_count == 3 ? call->inputs[2].data : NULL;
  uint32_t* y = call->outputs[0].data;
  for (int64_t column = 0; column < n; ++column) {
    uint32_t sum = bias != NULL ? bias[column] : 0;
    for (int64_t i = 0; i < k; ++i) sum += x[row * k + i] * weight[column * k + i];
    y[row * n + column] = sum;
  }
}

static int Linear(opmux_call* call) {
  int64_t rows = 1;
  for (uint32_t dim = 0; dim + 1 < call->inputs[0].rank; ++dim) rows *= call->inputs[0].shape[dim];
  return call->for_each_tile(call, rows, LinearRow, call);
}

static const opmux_attr kBins[] = {{.name = "bins", .type = OPMUX_INT}};
static const opmux_attr kKnee[] = {
    {.name = "knee", .type = OPMUX_FLOAT, .present = 1, .number = 1}};

static const opmux_op kOps[] = {
    {"example.bincount", "1.0.0", "How often each number below bins occurs.", "x", "counts", kBins,
     1, InferBincount},
    {"softsign", "1.1.0", "x / (knee + abs(x)).", "x", "y", kKnee, 1, NULL},
};

static const opmux_kernel kKernels[] = {
    {"example.bincount", "1.0.0", OPMUX_I64, Bincount},
    {"softsign", "1.1.0", OPMUX_F32, Softsign},
    {"linear", "1.0.0", OPMUX_I32, Linear},
};

const opmux_plugin* opmux_plugin_v1(void) {
  static const opmux_plugin plugin = {kOps, 2, kKernels, 3};
  return &plugin;
}
