// Sends one batch whose ops feed each other, and shows how the daemon ran it.
#include <iostream>

#include "opmux/client.h"

int main() {
  opmux::v1::ExecuteBatchRequest request;
  opmux::AddInput(request, "x", opmux::MakeTensor<float>({1, 2, 3, 4, 5, 6}, {2, 3}));
  opmux::AddInput(request, "bias", opmux::MakeTensor<float>({-1, -3, -5}));
  opmux::AddInput(request, "half", opmux::MakeScalar(0.5F));
  opmux::AddOp(request, "add", {"x", "bias"}, {"shifted"});
  opmux::AddOp(request, "mul", {"shifted", "half"}, {"scaled"});
  opmux::AddOp(request, "relu", {"scaled"}, {"y"});
  opmux::AddOp(request, "sum", {"y"}, {"rows"}, {{"dim", 1}});
  request.add_outputs()->set_name("y");
  request.add_outputs()->set_name("rows");
  request.set_explain(true);

  const auto response = opmux::Client().Execute(request);
  if (!response.ok()) {
    std::cerr << response.status() << "\n";
    return 1;
  }
  for (const opmux::v1::Result& result : response->results()) {
    const auto tensor = opmux::TensorOf(result);
    const auto values = tensor.ok() ? opmux::ValuesOf<float>(*tensor) : tensor.status();
    if (!values.ok()) {
      std::cerr << values.status() << "\n";
      return 1;
    }
    std::cout << result.name() << " =";
    for (const float value : *values) std::cout << " " << value;
    std::cout << "\n";
  }
  for (const opmux::v1::Step& step : response->steps()) {
    std::cout << "one " << step.strategy() << " step ran";
    for (const std::string& op : step.ops()) std::cout << " " << op;
    std::cout << "\n";
  }
}
