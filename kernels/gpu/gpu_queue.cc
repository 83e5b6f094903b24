#include "kernels/gpu/gpu_queue.h"

#include "kernels/core/status.h"

namespace opmux::gpu {
namespace {

constexpr int64_t kTableBytes = 1 << 20;

// Keeps a launch below 2^31 threads, which every API takes.
constexpr int64_t kMostGroups = (int64_t{1} << 31) / kLanes - 1;

constexpr size_t kMostOpenGrids = 32;

// Each timed launch has two marks.
int StartMark(size_t launch) { return Staging::kChunks + 2 * static_cast<int>(launch); }

}  // namespace

absl::StatusOr<std::unique_ptr<GpuQueue>> GpuQueue::Make(Driver& driver, ModuleCache& modules) {
  OPMUX_ASSIGN_OR_RETURN(auto queue, driver.MakeQueue(Staging::kChunks * Staging::kChunkBytes));
  OPMUX_ASSIGN_OR_RETURN(Memory table, driver.Allocate(kTableBytes));
  return std::make_unique<GpuQueue>(driver, modules, std::move(queue), std::move(table));
}

GpuQueue::GpuQueue(const Driver& driver, ModuleCache& modules, std::unique_ptr<Queue> queue,
                   Memory table)
    : driver_(driver),
      modules_(modules),
      queue_(std::move(queue)),
      table_(std::move(table)),
      staging_(*queue_) {}

void GpuQueue::Submit(Launch& launch) {
  launch_ = &launch;
  for (LaunchMember& member : launch.members) {
    if (!member.call.HasElements()) continue;
    member_ = &member;
    scratch_ = AddressOf(member.call.scratch);
    static_cast<const GpuKernel*>(launch.kernel)->Record(member.call, *this);
  }
  LaunchGrids();
  if (!error_.ok() || timed_.empty() || timed_.back() != &launch) return;
  error_.Update(staging_.Flush());
  error_.Update(queue_->Mark(StartMark(timed_.size() - 1) + 1));
}

// A launch's time starts with its first command, so that it leaves out compiling.
bool GpuQueue::Begin() {
  if (error_.ok() && (timed_.empty() || timed_.back() != launch_)) {
    error_ = queue_->Mark(StartMark(timed_.size()));
    timed_.push_back(launch_);
  }
  return error_.ok();
}

void GpuQueue::Upload(Address to, const std::byte* from, int64_t bytes) {
  if (Begin()) error_ = staging_.Upload(to, from, bytes);
}

void GpuQueue::Download(std::byte* to, Address from, int64_t bytes) {
  if (Begin()) error_ = staging_.Download(to, from, bytes);
}

void GpuQueue::Multiply(const Gemm& gemm) {
  LaunchGrids();
  if (Begin()) error_ = queue_->Multiply(gemm);
}

void GpuQueue::Run(const Dispatch& dispatch) {
  if (!dispatch.independent) LaunchGrids();
  if (!member_->status.ok() || !Select(dispatch.source)) return;
  for (int64_t done = 0; done < dispatch.groups; done += kMostGroups) {
    const int64_t groups = std::min(dispatch.groups - done, kMostGroups);
    Grid& grid = GridFor(dispatch, groups);
    if (dispatch.check) grid.checks.push_back({std::ssize(grid.words), member_, dispatch.check});
    grid.rows.push_back({grid.groups - done, std::ssize(grid.words)});
    grid.groups += groups;
    grid.words.resize(grid.words.size() + kReportWords);
    for (const Address& buffer : dispatch.buffers) grid.words.push_back(buffer.offset);
    grid.words.insert(grid.words.end(), dispatch.arguments.begin(), dispatch.arguments.end());
    // The search for a group's row needs the first groups to rise.
    if (dispatch.groups > kMostGroups) LaunchGrids();
  }
}

// A kernel that does not compile fails its own step alone.
bool GpuQueue::Select(const KernelSource& source) {
  if (!functions_.empty() && source == source_) return true;
  LaunchGrids();
  absl::StatusOr<Function> function = modules_.Get(source);
  if (!function.ok()) {
    (absl::IsDataLoss(function.status()) ? error_ : member_->status).Update(function.status());
    return false;
  }
  functions_.push_back(*std::move(function));
  source_ = source;
  return true;
}

GpuQueue::Grid& GpuQueue::GridFor(const Dispatch& dispatch, int64_t groups) {
  decltype(Grid::bases) bases;
  for (const Address& buffer : dispatch.buffers) {
    bases.push_back(buffer.base != nullptr ? buffer.base : table_->base);
  }
  const int64_t row_bytes =
      8 * (2 + kReportWords + std::ssize(dispatch.buffers) + std::ssize(dispatch.arguments));
  for (Grid& grid : grids_) {
    if (grid.bases == bases && grid.groups + groups <= kMostGroups &&
        grid.TableBytes() + row_bytes <= kTableBytes) {
      return grid;
    }
  }
  if (grids_.size() == kMostOpenGrids || dispatch.groups > kMostGroups) LaunchGrids();
  return grids_.emplace_back(Grid{std::move(bases)});
}

void GpuQueue::LaunchGrids() {
  for (Grid& grid : grids_) {
    if (Begin()) error_ = LaunchGrid(grid);
  }
  grids_.clear();
}

absl::Status GpuQueue::LaunchGrid(Grid& grid) {
  const int64_t header = 1 + 2 * std::ssize(grid.rows);
  std::vector<int64_t> table = {std::ssize(grid.rows)};
  table.reserve(header + grid.words.size());
  for (const Grid::Row& row : grid.rows) {
    table.insert(table.end(), {row.first_group, header + row.start});
  }
  table.insert(table.end(), grid.words.begin(), grid.words.end());
  OPMUX_RETURN_IF_ERROR(staging_.Upload(*table_, reinterpret_cast<const std::byte*>(table.data()),
                                        grid.TableBytes()));
  OPMUX_RETURN_IF_ERROR(staging_.Flush());
  OPMUX_RETURN_IF_ERROR(queue_->Launch(functions_.back(), grid.groups, *table_, grid.bases));
  for (Grid::Check& each : grid.checks) {
    Grid::Check& check = checks_.emplace_back(std::move(each));
    OPMUX_RETURN_IF_ERROR(staging_.Download(reinterpret_cast<std::byte*>(check.report.data()),
                                            *table_ + 8 * (header + check.start),
                                            sizeof check.report));
  }
  return staging_.Flush();
}

absl::Status GpuQueue::ReadTimes() {
  for (size_t i = 0; i < timed_.size(); ++i) {
    OPMUX_ASSIGN_OR_RETURN(const Duration time, queue_->Between(StartMark(i), StartMark(i) + 1));
    timed_[i]->time = {time, time};
  }
  return absl::OkStatus();
}

// A launch that gave the driver no command has no marks, and after an error it may lack one.
void GpuQueue::WaitFor(const Launch& launch) {
  if (ended_ == timed_.size() || timed_[ended_] != &launch) return;
  if (error_.ok()) error_ = queue_->WaitFor(StartMark(ended_) + 1);
  if (!error_.ok()) error_.Update(queue_->Finish());
  ++ended_;
}

absl::Status GpuQueue::Wait() {
  absl::Status status = std::exchange(error_, {});
  if (!timed_.empty()) {
    // Even after an error, because earlier commands still use their buffers.
    if (absl::Status finished = queue_->Finish(); !finished.ok()) status = std::move(finished);
  }
  if (status.ok()) status = ReadTimes();
  if (status.ok()) {
    staging_.Unpack();
    for (const Grid::Check& check : checks_) {
      check.member->status.Update(check.judge(check.report[0], check.report[1]));
    }
  } else {
    staging_.Discard();
  }
  grids_.clear();
  timed_.clear();
  ended_ = 0;
  functions_.clear();
  checks_.clear();
  return status;
}

}  // namespace opmux::gpu
