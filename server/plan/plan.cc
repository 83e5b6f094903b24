#include "server/plan/plan.h"

namespace opmux {

double Plan::PredictSeconds(double staged_bytes) const {
  constexpr double kSecondsPerCopiedByte = 0.2e-9;
  double seconds = (copied_bytes + staged_bytes) * kSecondsPerCopiedByte;
  for (const Launch& launch : launches) {
    CostModel::Predictor predict(steps[launch.begin].kernel->cost);
    for (int i = launch.begin; i < launch.end; ++i) seconds += predict(steps[i].work);
  }
  return seconds;
}

}  // namespace opmux
