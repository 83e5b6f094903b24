#include "tests/kernels/gpu/watched_driver.h"

#include "kernels/core/status.h"

namespace opmux::test {
namespace {

using gpu::Address;
using gpu::Gemm;

absl::Status See(Watch& watch, Call call) {
  ++watch.counts[static_cast<size_t>(call)];
  return watch.hook ? watch.hook(call) : absl::OkStatus();
}

class WatchedQueue final : public gpu::Queue {
 public:
  WatchedQueue(std::unique_ptr<Queue> inner, Watch& watch, int64_t staging_bytes)
      : inner_(std::move(inner)), watch_(watch), staging_(inner_ ? 0 : staging_bytes) {}

  std::byte* staging() override { return inner_ ? inner_->staging() : staging_.data(); }
  absl::Status Write(Address to, const std::byte* staged, int64_t bytes) override {
    return Pass(Call::kWrite, &Queue::Write, to, staged, bytes);
  }
  absl::Status Read(std::byte* staged, Address from, int64_t bytes) override {
    if (!inner_) std::fill_n(staged, bytes, std::byte{0});
    return Pass(Call::kRead, &Queue::Read, staged, from, bytes);
  }
  absl::Status Launch(const gpu::Function& function, int64_t groups, Address table,
                      absl::Span<void* const> bases) override {
    return Pass(Call::kLaunch, &Queue::Launch, function, groups, table, bases);
  }
  absl::Status Mark(int mark) override { return Pass(Call::kMark, &Queue::Mark, mark); }
  absl::Status WaitFor(int mark) override {
    return Pass(Call::kWaitForMark, &Queue::WaitFor, mark);
  }
  absl::StatusOr<Duration> Between(int reached, int reached_later) override {
    return inner_ ? inner_->Between(reached, reached_later) : Duration();
  }
  absl::Status Finish() override {
    if (inner_) OPMUX_RETURN_IF_ERROR(inner_->Finish());
    return See(watch_, Call::kWait);
  }

  absl::Status Multiply(const Gemm& gemm) override {
    if (!watch_.blas) return Pass(Call::kMultiply, &Queue::Multiply, gemm);
    OPMUX_RETURN_IF_ERROR(See(watch_, Call::kMultiply));
    for (int batch = 0; batch < gemm.batches; ++batch) {
      OPMUX_ASSIGN_OR_RETURN(const Matrix a, Fetch(gemm.a, batch, gemm.m, gemm.k));
      OPMUX_ASSIGN_OR_RETURN(const Matrix b, Fetch(gemm.b, batch, gemm.k, gemm.n));
      OPMUX_ASSIGN_OR_RETURN(Matrix c, Fetch(gemm.c, batch, gemm.m, gemm.n));
      for (int i = 0; i < gemm.m * gemm.n; ++i) {
        float& sum = c.values[c.Index(i % gemm.m, i / gemm.m)];
        if (!gemm.accumulate) sum = 0;
        for (int t = 0; t < gemm.k; ++t) {
          sum += a.values[a.Index(i % gemm.m, t)] * b.values[b.Index(t, i / gemm.m)];
        }
      }
      OPMUX_RETURN_IF_ERROR(inner_->Write(c.layout.address, c.data(), c.bytes()));
      OPMUX_RETURN_IF_ERROR(inner_->Finish());
    }
    return absl::OkStatus();
  }

 private:
  struct Matrix {
    int Index(int row, int column) const {
      return layout.transpose ? row * layout.leading + column : column * layout.leading + row;
    }
    std::byte* data() { return reinterpret_cast<std::byte*>(values.data()); }
    int64_t bytes() const { return 4 * std::ssize(values); }

    Gemm::Matrix layout;
    std::vector<float> values;
  };

  absl::StatusOr<Matrix> Fetch(Gemm::Matrix layout, int batch, int rows, int columns) {
    if (layout.leading < (layout.transpose ? columns : rows))
      return Invalid("leading is too small");
    layout.address = layout.address + 4 * layout.batch_stride * batch;
    Matrix matrix = {layout};
    matrix.values.resize(matrix.Index(rows - 1, columns - 1) + 1);
    OPMUX_RETURN_IF_ERROR(inner_->Read(matrix.data(), layout.address, matrix.bytes()));
    OPMUX_RETURN_IF_ERROR(inner_->Finish());
    return matrix;
  }

  template <class Method, class... Arguments>
  absl::Status Pass(Call call, Method method, const Arguments&... arguments) {
    OPMUX_RETURN_IF_ERROR(See(watch_, call));
    return inner_ ? (*inner_.*method)(arguments...) : absl::OkStatus();
  }

  std::unique_ptr<Queue> inner_;
  Watch& watch_;
  std::vector<std::byte> staging_;
};

class WatchedDriver final : public gpu::Driver {
 public:
  WatchedDriver(std::unique_ptr<Driver> inner, Watch& watch)
      : inner_(std::move(inner)),
        watch_(watch),
        info_(inner_ ? inner_->info() : Info{Backend::kCuda, "nothing", int64_t{1} << 40}) {
    info_.has_blas |= watch.blas;
  }

  const Info& info() const override { return info_; }

  absl::StatusOr<gpu::Memory> Allocate(int64_t bytes) override {
    OPMUX_RETURN_IF_ERROR(See(watch_, Call::kAllocate));
    auto unreal = std::make_shared<Address>();
    *unreal = {unreal.get(), 0, unreal.get()};
    OPMUX_ASSIGN_OR_RETURN(gpu::Memory memory, inner_ ? inner_->Allocate(bytes) : unreal);
    watch_.allocated_bytes += bytes;
    return gpu::Memory(memory.get(), [memory, bytes, &watch = watch_](const Address*) {
      watch.allocated_bytes -= bytes;
    });
  }

  absl::StatusOr<gpu::Function> Compile(const std::string& source) override {
    OPMUX_RETURN_IF_ERROR(See(watch_, Call::kCompile));
    if (watch_.on_source) watch_.on_source(source);
    return inner_ ? inner_->Compile(source) : std::make_shared<int>();
  }

  absl::StatusOr<std::unique_ptr<gpu::Queue>> MakeQueue(int64_t staging_bytes) override {
    OPMUX_RETURN_IF_ERROR(See(watch_, Call::kMakeQueue));
    OPMUX_ASSIGN_OR_RETURN(auto queue, inner_ ? inner_->MakeQueue(staging_bytes) : nullptr);
    return std::make_unique<WatchedQueue>(std::move(queue), watch_, staging_bytes);
  }

 private:
  std::unique_ptr<Driver> inner_;
  Watch& watch_;
  Info info_;
};

}  // namespace

std::unique_ptr<gpu::Driver> Watched(std::unique_ptr<gpu::Driver> inner, Watch& watch) {
  return std::make_unique<WatchedDriver>(std::move(inner), watch);
}

}  // namespace opmux::test
