#include "server/metrics/exporter.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <cmath>
#include <deque>

#include "absl/strings/str_cat.h"

namespace opmux::metrics {
namespace {

using prometheus::MetricType;
using Labels = std::vector<prometheus::ClientMetric::Label>;

class Family {
 public:
  explicit Family(prometheus::MetricFamily& family) : family_(family) {}

  template <class Number>
  void Add(Number value, const Labels& labels = {}) const {
    prometheus::ClientMetric& metric = family_.metric.emplace_back();
    metric.label = labels;
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
  }

  void Add(const Histogram& histogram, const Labels& labels = {}) const {
    prometheus::ClientMetric& metric = family_.metric.emplace_back();
    metric.label = labels;
    metric.histogram.sample_sum = histogram.sum();
    for (size_t i = 0; i <= histogram.bounds().size(); ++i) {
      metric.histogram.sample_count += histogram.count(i);
      metric.histogram.bucket.push_back(
          {metric.histogram.sample_count,
           i < histogram.bounds().size() ? histogram.bounds()[i] : HUGE_VAL});
    }
  }

  // Every code from `first` on, zeros too: a series that appears at 1 has no rate.
  void Add(const Counters::ByCode& counters, size_t first, Labels labels = {}) const {
    labels.push_back({"code", ""});
    for (size_t code = first; code < counters.size(); ++code) {
      labels.back().value = absl::StatusCodeToString(static_cast<absl::StatusCode>(code));
      Add(counters[code].total(), labels);
    }
  }

 private:
  prometheus::MetricFamily& family_;
};

class Scrape {
 public:
  Family Counter(const char* name, const char* help) {
    return Add(name, help, MetricType::Counter);
  }
  Family Gauge(const char* name, const char* help) { return Add(name, help, MetricType::Gauge); }
  Family Distribution(const char* name, const char* help) {
    return Add(name, help, MetricType::Histogram);
  }
  std::vector<prometheus::MetricFamily> Take() const {
    return {families_.begin(), families_.end()};
  }

 private:
  Family Add(const char* name, const char* help, MetricType type) {
    families_.push_back({name, help, type, {}});
    return Family(families_.back());
  }

  std::deque<prometheus::MetricFamily> families_;
};

void AddRequests(const Counters& counters, Scrape& scrape) {
  const Family requests = scrape.Counter("opmux_requests_total", "Calls that have ended.");
  for (size_t method = 0; method < kMethodNames.size(); ++method) {
    requests.Add(counters.requests[method], 0, {{"method", kMethodNames[method]}});
  }
  scrape.Counter("opmux_result_errors_total", "Results that failed in a batch that was answered.")
      .Add(counters.result_errors, 1);
  scrape.Distribution("opmux_request_duration_seconds", "From a batch's arrival to its reply.")
      .Add(counters.request_seconds);
  scrape.Distribution("opmux_queue_duration_seconds", "From a batch's planning to its first step.")
      .Add(counters.queue_seconds);
  scrape.Counter("opmux_batches_displaced_total", "Queued batches refused to make room for others.")
      .Add(counters[Event::kDisplaced].total());
  scrape.Counter("opmux_connections_refused_total", "Connections beyond --max_connections.")
      .Add(counters[Event::kConnectionRefused].total());
  scrape.Counter("opmux_op_lookups_total", "Op names looked up in the registry.")
      .Add(counters[Event::kOpLookup].total());
  const Family cache = scrape.Counter("opmux_kernel_cache_total", "Look-ups of a step's kernel.");
  cache.Add(counters[Event::kCacheHit].total(), {{"result", "hit"}});
  cache.Add(counters[Event::kCacheMiss].total(), {{"result", "miss"}});
  const Family plans = scrape.Counter("opmux_plan_cache_total", "Look-ups of a batch's plan.");
  plans.Add(counters[Event::kPlanHit].total(), {{"result", "hit"}});
  plans.Add(counters[Event::kPlanMiss].total(), {{"result", "miss"}});
  scrape.Distribution("opmux_batch_group_size", "Ops in each of the batcher's groups.")
      .Add(counters.group_size);
  const Family flushes = scrape.Counter("opmux_batch_flushes_total", "Groups, by why they closed.");
  for (size_t reason = 0; reason < kFlushNames.size(); ++reason) {
    flushes.Add(counters[static_cast<Flush>(reason)].total(), {{"reason", kFlushNames[reason]}});
  }
}

void AddOps(const Counters& counters, Scrape& scrape) {
  const Family executions = scrape.Counter("opmux_op_executions_total", "Ops that ran.");
  std::map<std::string, std::array<uint64_t, 3>> totals;
  counters.ForEachOp([&](const std::string& op, const std::string& device, const OpCounters& use) {
    for (size_t i = 0; i < kStrategyNames.size(); ++i) {
      if (use.executions[i].total() == 0) continue;
      executions.Add(use.executions[i].total(),
                     {{"op", op}, {"device", device}, {"strategy", kStrategyNames[i]}});
    }
    totals[op][0] += use.bytes.total();
    totals[op][1] += use.elements.total();
    totals[op][2] += use.nanoseconds.total();
  });
  const Family bytes = scrape.Counter("opmux_op_bytes_total", "Bytes of tensors read and written.");
  const Family elements = scrape.Counter("opmux_op_elements_total", "Elements computed.");
  const Family seconds = scrape.Counter("opmux_op_seconds_total", "Time in kernels.");
  for (const auto& [op, total] : totals) {
    bytes.Add(total[0], {{"op", op}});
    elements.Add(total[1], {{"op", op}});
    seconds.Add(static_cast<double>(total[2]) * 1e-9, {{"op", op}});
  }
  const Family throughput = scrape.Distribution("opmux_kernel_throughput_bytes_per_second",
                                                "The rate at which each launch moved bytes.");
  counters.ForEachThroughput([&](const std::string& category, const Histogram& histogram) {
    throughput.Add(histogram, {{"category", category}});
  });
}

void AddModels(const Counters& counters, Scrape& scrape) {
  const Family calls =
      scrape.Counter("opmux_model_calls_total", "Calls of a registered op that ran.");
  const Family rows = scrape.Counter("opmux_model_rows_total", "The rows of those calls.");
  const Family queue =
      scrape.Counter("opmux_model_queue_seconds_total", "Time that those calls waited.");
  const Family run =
      scrape.Counter("opmux_model_run_seconds_total", "Time in its runs. A stack runs once.");
  const Family groups = scrape.Distribution("opmux_model_group_size", "Calls in each of its runs.");
  counters.ForEachModel([&](const std::string& name, const ModelCounters& model) {
    const Labels labels = {{"model", name}};
    calls.Add(model.calls.total(), labels);
    rows.Add(model.rows.total(), labels);
    queue.Add(static_cast<double>(model.queue_nanoseconds.total()) * 1e-9, labels);
    run.Add(static_cast<double>(model.run_nanoseconds.total()) * 1e-9, labels);
    groups.Add(model.group_size, labels);
  });
}

void AddGauges(const Gauges& gauges, Scrape& scrape) {
  scrape.Gauge("opmux_queued_requests", "Batches accepted and not yet running.")
      .Add(gauges.queued_requests);
  scrape.Gauge("opmux_connections", "Open connections for calls.").Add(gauges.connections);
  scrape.Gauge("opmux_registered_ops", "Op versions in the registry.").Add(gauges.registered_ops);
  scrape.Gauge("opmux_open_streams", "ExecuteStream calls that are open.").Add(gauges.open_streams);
  scrape.Gauge("opmux_shared_regions", "Regions of shared memory that clients can name.")
      .Add(gauges.shared_regions);
  scrape.Gauge("opmux_build_info", "Always 1.").Add(1, {{"version", OPMUX_VERSION}});
  const auto by_device = [&](const char* name, const char* help, auto member) {
    const Family family = scrape.Gauge(name, help);
    for (const Gauges::Device& device : gauges.devices) {
      family.Add(device.*member, {{"device", device.name}});
    }
  };
  by_device("opmux_device_utilization", "The share of capacity used over the last 5 seconds.",
            &Gauges::Device::utilization);
  by_device("opmux_device_healthy", "1 while the device works.", &Gauges::Device::healthy);
  by_device("opmux_memory_used_bytes", "Memory reserved by batches, without idle buffers.",
            &Gauges::Device::memory_used_bytes);
  by_device("opmux_memory_budget_bytes", "The most memory that batches may reserve.",
            &Gauges::Device::memory_budget_bytes);
}

}  // namespace

std::string Export(const Counters& counters, const Gauges& gauges) {
  Scrape scrape;
  AddRequests(counters, scrape);
  AddOps(counters, scrape);
  AddModels(counters, scrape);
  AddGauges(gauges, scrape);
  return prometheus::TextSerializer().Serialize(scrape.Take());
}

}  // namespace opmux::metrics
