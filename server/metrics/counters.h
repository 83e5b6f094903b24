// All that the daemon counts, in plain atomics. Thread-safe; counting takes no lock and allocates
// nothing. Prometheus reads totals, and GetStats what came since the last reset.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/core/device.h"

namespace opmux::metrics {

class Counter {
 public:
  void Add(uint64_t amount = 1) { total_.fetch_add(amount, std::memory_order_relaxed); }
  void Add(Duration time) { Add(std::chrono::nanoseconds(time).count()); }
  void Reset() { baseline_ = total_.load(); }

  uint64_t total() const { return total_; }
  uint64_t recent() const {
    const uint64_t baseline = baseline_;  // First, so that a racing Reset cannot pass the total.
    return total_ - baseline;
  }

 private:
  std::atomic<uint64_t> total_ = 0;
  std::atomic<uint64_t> baseline_ = 0;
};

class Histogram {
 public:
  // The upper bounds are first, first * factor, and so on; a last bucket takes the rest.
  Histogram(double first, double factor, int bounds);

  void Observe(double value);

  const std::vector<double>& bounds() const { return bounds_; }
  uint64_t count(size_t bucket) const { return counts_[bucket]; }
  double sum() const { return sum_; }

 private:
  std::vector<double> bounds_;
  std::vector<std::atomic<uint64_t>> counts_;
  std::atomic<double> sum_ = 0;
};

// For one op on one device.
struct OpCounters {
  std::array<Counter, kStrategyNames.size()> executions;
  Counter elements;
  Counter bytes;
  Counter nanoseconds;
  Counter approximations;
  Counter approximable_nanoseconds;  // Spent on exact results where ACCURACY_FAST has another way.
  std::atomic<double> predicted_seconds_per_element = 0;
};

// For the calls of one registered op, of all its versions.
struct ModelCounters {
  // One call alone, or a stack.
  void CountRun(int64_t call_count, int64_t row_count, Duration time) {
    runs.Add();
    calls.Add(call_count);
    rows.Add(row_count);
    run_nanoseconds.Add(time);
    group_size.Observe(static_cast<double>(call_count));
  }

  // The end of one call that ran.
  void CountCall(Time start, Duration queued, Duration ran, bool failed) {
    queue_nanoseconds.Add(queued);
    call_nanoseconds.Add(ran);
    last_call.store(start, std::memory_order_relaxed);
    if (!failed) return;
    failures.Add();
    failure_nanoseconds.Add(queued + ran);
  }

  Counter calls;
  Counter failures;
  Counter rows;
  Counter runs;
  Counter queue_nanoseconds;    // Summed over the calls.
  Counter run_nanoseconds;      // Summed over the runs.
  Counter call_nanoseconds;     // The same, summed over the calls.
  Counter failure_nanoseconds;  // In the queue and in runs.
  std::atomic<Time> last_call = Time();
  Histogram group_size{1, 2, 8};
  std::atomic<int64_t> unanswered = 0;
};

enum class Method : uint8_t {
  kExecuteBatch,
  kExecutePrepared,
  kExecuteStream,
  kRegisterOp,
  kLoadModel,
  kUnregisterOp,
  kListOps,
  kGetStats,
  kResetStats,
  // Those of the inference protocol.
  kModelInfer,
  kModelReady,
  kModelMetadata,
  kModelConfig,
  kModelStatistics,
  kServerMetadata,
  kRepositoryIndex,
  kOther  // One that is not served, or an HTTP request that names none.
};
inline constexpr std::array kMethodNames = {
    "ExecuteBatch", "ExecutePrepared", "ExecuteStream",  "RegisterOp",
    "LoadModel",    "UnregisterOp",    "ListOps",        "GetStats",
    "ResetStats",   "ModelInfer",      "ModelReady",     "ModelMetadata",
    "ModelConfig",  "ModelStatistics", "ServerMetadata", "RepositoryIndex",
    "Other"};

// Why a batcher's group closed.
enum class Flush : uint8_t { kFull, kWindow, kIdle, kCost, kRequested, kDrain };
inline constexpr std::array kFlushNames = {"full", "window", "idle", "cost", "requested", "drain"};

// What is counted without a label.
enum class Event : uint8_t {
  kOpLookup,
  kCacheHit,
  kCacheMiss,
  kPlanHit,
  kPlanMiss,
  kBatchedOp,
  kUnbatchedOp,
  kLaunchSaved,
  kBatchRun,
  kQueueNanosecond,
  kQueueRefusal,
  kMemoryRefusal,
  kDisplaced,
  kConnectionRefused,
  kReadableElement,
  kCount
};

class Counters {
 public:
  using ByCode = std::array<Counter, static_cast<size_t>(absl::StatusCode::kUnauthenticated) + 1>;

  Counter& operator[](Event event) { return events_[static_cast<size_t>(event)]; }
  const Counter& operator[](Event event) const { return events_[static_cast<size_t>(event)]; }
  Counter& operator[](Flush reason) { return flushes_[static_cast<size_t>(reason)]; }
  const Counter& operator[](Flush reason) const { return flushes_[static_cast<size_t>(reason)]; }

  void CountRequest(Method method, absl::StatusCode code) {
    requests[static_cast<size_t>(method)].at(static_cast<size_t>(code)).Add();
  }

  // These two take a lock, and their results live as long as this does. Keys become labels, so
  // they are never free text of a client's.
  OpCounters& Op(const std::string& op, const std::string& device);
  Histogram& Throughput(const std::string& category);

  // Likewise, for a name that the registry has accepted. All beyond the first kMostModels share
  // the counters of "other", which is no op's name.
  static constexpr size_t kMostModels = 100;
  ModelCounters& Model(const std::string& name);

  // In the order of the keys.
  void ForEachModel(
      absl::FunctionRef<void(const std::string& name, const ModelCounters&)> visit) const;
  void ForEachOp(
      absl::FunctionRef<void(const std::string& op, const std::string& device, const OpCounters&)>
          visit) const;
  void ForEachThroughput(
      absl::FunctionRef<void(const std::string& category, const Histogram&)> visit) const;

  // Zeroes every recent().
  void Reset();

  std::array<ByCode, kMethodNames.size()> requests;
  ByCode result_errors;
  Histogram request_seconds{5e-6, 2, 22};
  Histogram queue_seconds{5e-6, 2, 22};
  Histogram group_size{1, 2, 9};

 private:
  std::array<Counter, static_cast<size_t>(Event::kCount)> events_;
  std::array<Counter, kFlushNames.size()> flushes_;

  mutable std::mutex mutex_;  // Guards the maps, not what they hold.
  std::map<std::pair<std::string, std::string>, OpCounters> ops_;
  std::map<std::string, Histogram> throughput_;
  std::map<std::string, ModelCounters> models_;
};

// The state of the daemon at one moment.
struct Gauges {
  struct Device {
    std::string name;
    std::string description;
    bool healthy = false;
    double utilization = 0;
    int64_t memory_used_bytes = 0;
    int64_t memory_budget_bytes = 0;
    int64_t queued = 0;
  };
  struct Client {
    std::string name;
    uint64_t requests = 0;
    double seconds = 0;
    int64_t held_bytes = 0;
  };

  std::vector<Device> devices;
  std::vector<Client> clients;  // The heaviest few.
  int64_t connections = 0;
  int64_t queued_requests = 0;
  int64_t registered_ops = 0;
  int64_t open_streams = 0;
  int64_t shared_regions = 0;
};

}  // namespace opmux::metrics
