// The interface for native ops and kernels, which run on the CPU inside opmuxd. A plugin is a
// shared library that exports opmux_plugin_v1, and links to nothing of opmux. What version 1
// declares here never changes; a later version would be another exported name.
//
// All that a plugin hands over must stay valid until the process ends. Its functions may be called
// on any thread and on many at once, and no exception may leave them.
#ifndef OPMUX_PLUGIN_H
#define OPMUX_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPMUX_MAX_RANK 8
#define OPMUX_ERROR_SIZE 256

// Bits, so that they also make sets.
enum {
  OPMUX_F32 = 1 << 0,
  OPMUX_F64 = 1 << 1,
  OPMUX_F16 = 1 << 2,
  OPMUX_BF16 = 1 << 3,
  OPMUX_I8 = 1 << 4,
  OPMUX_I16 = 1 << 5,
  OPMUX_I32 = 1 << 6,
  OPMUX_I64 = 1 << 7,
  OPMUX_U8 = 1 << 8,
  OPMUX_BOOL = 1 << 9  // One byte; any value but 0 is true.
};

// Dense and row-major, and aligned for its elements.
typedef struct {
  uint32_t dtype;
  uint32_t rank;
  int64_t shape[OPMUX_MAX_RANK];
  void* data;  // Null while shapes are inferred.
} opmux_tensor;

enum { OPMUX_INT, OPMUX_FLOAT, OPMUX_FLAG, OPMUX_STRING, OPMUX_DTYPE, OPMUX_INTS, OPMUX_FLOATS };

// An attribute's value. In a declaration it is the default, and without one it is required.
typedef struct {
  const char* name;
  uint32_t type;
  uint32_t present;
  int64_t integer;  // For OPMUX_INT, OPMUX_FLAG and OPMUX_DTYPE.
  double number;
  const char* text;
  const int64_t* integers;
  const double* numbers;
  size_t count;  // Of either list.
} opmux_attr;

typedef struct opmux_call opmux_call;
struct opmux_call {
  const opmux_tensor* inputs;
  size_t input_count;
  opmux_tensor* outputs;
  size_t output_count;
  const opmux_attr* attrs;  // In the order in which the op declares them.
  size_t attr_count;

  // To fail, a function writes why here, and returns anything but 0.
  char error[OPMUX_ERROR_SIZE];

  // For a kernel. Calls body(state, tile) for each tile below `tiles`, in any order and perhaps on
  // several threads. If it gives anything but 0 the batch was cancelled, and the kernel returns.
  int (*for_each_tile)(opmux_call* call, int64_t tiles, void (*body)(void* state, int64_t tile),
                       void* state);
};

// A new op, or a new version of one. Its inputs share one dtype, which a kernel must serve; but in
// an elementwise op a scalar f32 may stand beside f16 or bf16.
typedef struct {
  const char* name;
  const char* version;  // "1.0.0" when null.
  const char* doc;
  const char* inputs;   // Their names: "a, b".
  const char* outputs;  // Likewise.
  const opmux_attr* attrs;
  size_t attr_count;

  // Checks the shapes and attributes, and sets each output's dtype, rank and shape. Null makes it
  // elementwise: its inputs broadcast, its one output has their dtype, and it has at most three
  // inputs and float attributes.
  int (*infer)(opmux_call* call);
} opmux_op;

// For an op of this plugin, or for dtypes that another op has no CPU kernel for.
typedef struct {
  const char* op;
  const char* version;  // "1.0.0" when null.
  uint32_t dtypes;

  // Writes every byte of the outputs, which overlap nothing and have at least one element between
  // them. A client can change an input meanwhile, so read an index once and check that copy.
  //
  // For an elementwise op it is called on stretches of the elements: every tensor has rank 1 and
  // the same length, and for_each_tile is null.
  int (*run)(opmux_call* call);
} opmux_kernel;

typedef struct {
  const opmux_op* ops;
  size_t op_count;
  const opmux_kernel* kernels;
  size_t kernel_count;
} opmux_plugin;

__attribute__((visibility("default"))) const opmux_plugin* opmux_plugin_v1(void);

#ifdef __cplusplus
}
#endif

#endif
