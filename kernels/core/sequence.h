// The dimensions of attention and of a recurrent layer, which their shape rules and the kernels of
// every device share. A shape rule reports the errors; a kernel sees only what passed.
#pragma once

#include <array>

#include "kernels/core/attrs.h"
#include "kernels/core/walk.h"

namespace opmux {

struct AttentionShape {
  // In the order of that attribute's choices.
  enum ZeroWeights : uint8_t { kUnseen, kNever, kUndefined };
  static constexpr std::array kZeroWeightsNames = {"unseen", "never", "undefined"};

  // `mask` is empty if there is none.
  static absl::StatusOr<AttentionShape> Of(ShapeView query, ShapeView key, ShapeView value,
                                           ShapeView mask, const Attrs& attrs);

  // For each of the result's matrices, where the operand's matrix begins, in elements.
  enum Operand : uint8_t { kQuery, kKey, kValue, kMask, kResult };
  Walk MatricesOf(Operand operand) const { return {batch, strides[operand]}; }

  Shape batch;  // Grouped heads make two dimensions of it.
  std::array<Shape, 5> strides;
  std::array<int64_t, 5> row_strides = {};
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t value_depth = 0;
  int64_t mask_key_stride = 0;
  double scale = 1;
  ZeroWeights zero_weights = kUnseen;
  Shape result;
};

struct RecurrentShape {
  // In the order of the `cell` attribute's choices.
  enum Cell : uint8_t { kLstm, kGru, kGruResetFirst, kTanh, kRelu };
  static constexpr std::array kCellNames = {"lstm", "gru", "gru_reset_first", "tanh", "relu"};

  static absl::StatusOr<RecurrentShape> Of(ShapeView x, ShapeView weight, ShapeView bias,
                                           ShapeView state, const Attrs& attrs);

  Cell cell = kLstm;
  int64_t steps = 0;
  int64_t rows = 0;
  int64_t width = 0;  // Of the state, and of each gate.
  int64_t gates = 1;
  int64_t states = 1;
  std::array<int64_t, 4> places = {0, 1, 2, 3};  // Of each gate, among those of x and the weight.
  bool reverse = false;
};

}  // namespace opmux
