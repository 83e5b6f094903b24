// Sends one batch whose ops feed each other, and shows how the daemon ran it.
#include <iostream>

#include "opmux/client.h"

namespace {

int Fail(const absl::Status& status) {
  std::cerr << status << "\n";
  return 1;
}

}  // namespace

int main() {
  opmux::BatchBuilder batch;
  const auto x = batch.Input(opmux::MakeTensor<float>({1, 2, 3, 4, 5, 6}, {2, 3}));
  const auto bias = batch.Input(opmux::MakeTensor<float>({-1, -3, -5}));
  const auto half = batch.Input(opmux::MakeScalar(0.5F));
  const auto shifted = batch.Op("add", {x, bias});
  const auto y = batch.Op("relu", {batch.Op("mul", {shifted, half})});
  const auto rows = batch.Op("sum", {y}, {{"dim", 1}});
  const std::pair<const char*, int> outputs[] = {{"y", batch.Output(y)},
                                                 {"rows", batch.Output(rows)}};

  auto request = std::move(batch).Build();
  if (!request.ok()) return Fail(request.status());
  request->set_explain(true);
  const auto response = opmux::Client().Execute(*request);
  if (!response.ok()) return Fail(response.status());

  for (const auto& [label, index] : outputs) {
    const auto values = opmux::OutputValues<float>(*response, index);
    if (!values.ok()) return Fail(values.status());
    std::cout << label << " =";
    for (const float value : *values) std::cout << " " << value;
    std::cout << "\n";
  }
  for (const opmux::v1::Step& step : response->steps()) {
    std::cout << "one " << step.strategy() << " step ran";
    for (const std::string& op : step.ops()) std::cout << " " << op;
    std::cout << "\n";
  }
}
