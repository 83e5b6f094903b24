// Joins Highway's per-target namespaces to Target. Each .cc file here is compiled once for each
// target through hwy/foreach_target.h; an -inl.h file flips its guard so that it is too.
#pragma once

#include "kernels/cpu/loops.h"

// Defines `name`, declared in loops.h, to call the AddLoops of this file for the given target.
#define OPMUX_DISPATCH(name)                                                       \
  void name(Target target, Loops& loops) {                                         \
    constexpr std::array<void (*)(Loops&), 4> kByTarget = {                        \
        &N_SCALAR::AddLoops, HWY_CHOOSE_SSE4(AddLoops), HWY_CHOOSE_AVX2(AddLoops), \
        HWY_CHOOSE_AVX3(AddLoops)};                                                \
    kByTarget[static_cast<size_t>(target)](loops);                                 \
  }
