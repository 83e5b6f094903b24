// Reductions of one array over one set of dimensions, for kernels that are made of several.
#pragma once

#include "kernels/cpu/program/formula.h"

namespace opmux::cpu {

class Reducer {
 public:
  using Value = Formula::Value;
  using Map = absl::FunctionRef<Value(Formula&, Value)>;

  // Enough for three results and the folds that give them.
  static int64_t ScratchBytes(ShapeView shape, DimSet dims);

  Reducer(const Loops& loops, const Array& x, DimSet dims, Scratch scratch, RunContext& context);

  int64_t terms() const { return terms_; }

  // Folds map(x), with x cast to `as`. Results keep the reduced dimensions, so they broadcast.
  Array Reduce(Fold fold, Dtype as, Map map);
  Array Reduce(Fold fold, Dtype as) { return Reduce(fold, as, Identity); }

  // Reduces straight into an output of any dtype.
  void ReduceInto(const Array& out, Fold fold, Dtype as, Map map = Identity);

  // Writes map(result) to `out`, which may be the result itself.
  void Finish(const Array& result, const Array& out, Map map);

  // x less its mean, in f64 and without cancellation, once Centre has been called.
  void Centre();
  Value Centred(Formula& f, Value x) const;

 private:
  static Value Identity(Formula& /*f*/, Value x) { return x; }

  Array Run(const Array* out, Fold fold, Dtype as, Map map);

  const Loops& loops_;
  Array x_;
  DimSet dims_;
  Shape kept_;
  int64_t terms_ = 1;
  Scratch scratch_;
  RunContext& context_;
  absl::InlinedVector<Array, 2> means_;
};

}  // namespace opmux::cpu
