#include "server/rpc/quick_call.h"

#include "server/rpc/bytes.h"

namespace opmux::rpc {
namespace {

class QuickCall final : public UnaryCall {
 public:
  QuickCall(Queue& queue, const QuickMethod& method)
      : UnaryCall(queue, method.requester), method_(method) {}

 private:
  void OnStart() override {
    method_.Serve(queue_);
    Finish(method_.answer(context_, TakeBytes(request_)));
  }

  const QuickMethod& method_;
};

}  // namespace

void QuickMethod::Serve(Queue& queue) const {
  Call::Offer(std::make_shared<QuickCall>(queue, *this));
}

}  // namespace opmux::rpc
