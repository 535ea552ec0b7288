#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/switches.h"
#include "cuda/compiler/loop.h"

namespace castiron::cuda {
namespace {

// From here on a kernel is bound by how fast blocks can start, about one a nanosecond, unless each moves some
// kilobytes.
constexpr int64_t kManyThreads = int64_t{2048} * kMultiprocessors;

constexpr std::string_view kScatter = R"(const Index steps = {steps};
const Index row = natural_div(line, steps);
wait_for_previous_kernel();
scatter_step<{combines}>(natural_mod(line, steps), steps, [&](Index step) {{
{find_position}return t{position};
}}, [&](Index step) {{
{send}}});
)";

std::string elementwise_statements(BodyPrinter& printer, const Loop& loop, const Group& group) {
  ChunkPrinter chunk(printer, loop.lanes);
  if (!loop.nest.steps) {
    const std::string early = weights_then_wait(chunk, printer.body(), /*knows_chunk=*/true);
    return "const Index row = line;\n" + early + load_and_store(chunk, loop, "true");
  }
  const int position = printer.at(loop.stores.back()).operands.at(1);
  return fmt::format(kScatter, fmt::arg("steps", printer.index(*loop.nest.steps)),
                     fmt::arg("combines", group.destination.as<ir::Scatter>()->combine.has_value()),
                     fmt::arg("find_position", printer.statements(position, {})),
                     fmt::arg("position", position), fmt::arg("send", load_and_store(chunk, loop, "true")));
}

// Each group has a run of blocks to itself.
constexpr std::string_view kInOrder =
    R"(if (const Index thread = (Index(blockIdx.x) - ({start})) * {block} + Index(threadIdx.x); thread >= 0 && thread < {threads}) {{
const Index line = natural_div<Index>(thread, {chunks});
const Index chunk = natural_mod<Index>(thread, {chunks});
{statements}return;
}}
)";

void write_in_order(KernelFrame& frame, BodyPrinter& printer, const Loop& loop, const Group& group,
                    const Expr& threads) {
  frame.statements +=
      fmt::format(kInOrder, fmt::arg("start", printer.index(frame.blocks)), fmt::arg("block", frame.threads),
                  fmt::arg("threads", printer.index(threads)), fmt::arg("chunks", printer.index(loop.chunks)),
                  fmt::arg("statements", elementwise_statements(printer, loop, group)));
  frame.blocks = frame.blocks + ceil_div(threads, frame.threads);
}

constexpr std::string_view kSeveral = R"(wait_for_previous_kernel();
for_several_chunks<{count}, {block}>(Index({threads}), [&](Index thread) {{
const Index row = natural_div<Index>(thread, {chunks});
const Index chunk = natural_mod<Index>(thread, {chunks});
{loads}return [=] {{
{stores}}};
}});
)";

// For chunks too narrow to keep memory busy.
void write_several(KernelFrame& frame, BodyPrinter& printer, const Loop& loop, const Expr& threads,
                   int count) {
  ChunkPrinter chunk(printer, loop.lanes);
  const std::string loads = loads_for_stores(chunk, loop);
  frame.statements =
      fmt::format(kSeveral, fmt::arg("count", count), fmt::arg("block", frame.threads),
                  fmt::arg("threads", printer.index(threads)), fmt::arg("chunks", printer.index(loop.chunks)),
                  fmt::arg("loads", loads), fmt::arg("stores", all_stores(chunk, loop, "true")));
  frame.blocks = ceil_div(threads, int64_t{frame.threads} * count);
  printer.note_range(frame.blocks * frame.threads * count);
}

constexpr std::string_view kInPatches =
    R"(const Index thread = Index(blockIdx.x) * {block} + Index(threadIdx.x);
const Index patch = natural_div<Index>(thread, {down} * {across});
const Index line = natural_div<Index>(patch, {patches}) * {down} + natural_div<Index>(thread, {across}) % {down};
const Index chunk = natural_mod<Index>(patch, {patches}) * {across} + thread % {across};
if (line < {rows} && chunk < {chunks}) {{
{statements}}}
)";

// For a transpose. Threads go across for just one sector of the result, and then down, so that loads fill
// whole sectors too.
void write_in_patches(KernelFrame& frame, BodyPrinter& printer, const Loop& loop, const Group& group,
                      const Schedule& schedule) {
  constexpr int kSectorBytes = 32;
  constexpr uint64_t kMostDown = 64;
  const auto typical = [&](const Expr& size) {
    return std::bit_ceil(static_cast<uint64_t>(evaluate(size, schedule.typical_sizes)));
  };
  const int in_sector = std::max(kSectorBytes / (loop.lanes * size_of(group.value.dtype())), 1);
  const auto across = static_cast<int64_t>(std::min<uint64_t>(in_sector, typical(loop.chunks)));
  const auto down = static_cast<int64_t>(std::min(kMostDown, typical(loop.nest.rows)));
  const Expr patches = ceil_div(loop.chunks, across);
  frame.statements = fmt::format(kInPatches, fmt::arg("block", frame.threads), fmt::arg("across", across),
                                 fmt::arg("down", down), fmt::arg("patches", printer.index(patches)),
                                 fmt::arg("rows", printer.index(loop.nest.rows)),
                                 fmt::arg("chunks", printer.index(loop.chunks)),
                                 fmt::arg("statements", elementwise_statements(printer, loop, group)));
  frame.blocks = ceil_div(ceil_div(loop.nest.rows, down) * down * patches * across, frame.threads);
}

int chunks_of_a_thread(const Loop& loop, const Group& group) {
  constexpr int kMostChunks = 4;
  constexpr int kMostLoads = 8;
  const int narrowness = kTensorAlignment / (loop.lanes * size_of(group.value.dtype()));
  return loop.nest.steps || std::ssize(loop.loads) > kMostLoads ? 1 : std::clamp(narrowness, 1, kMostChunks);
}

}  // namespace

void write_elementwise(KernelFrame& frame, BodyPrinter& printer, const Loop& loop, const Group& group,
                       const Schedule& schedule, bool is_alone) {
  const Expr threads = loop.nest.rows * loop.nest.steps.value_or(1) * loop.chunks;
  const bool is_large = is_alone && evaluate(threads, schedule.typical_sizes) >= kManyThreads;
  const bool transposes =
      is_alone && !loop.nest.steps && enabled("patches") &&
      std::ranges::any_of(loop.loads, [&](const Instruction& load) { return is_transposed(load, schedule); });

  frame.threads = is_large ? 2 * kBlockThreads : kBlockThreads;
  if (transposes) {
    write_in_patches(frame, printer, loop, group, schedule);
  } else if (const int count = chunks_of_a_thread(loop, group); is_large && count > 1) {
    write_several(frame, printer, loop, threads, count);
  } else {
    write_in_order(frame, printer, loop, group, threads);
  }
  printer.note_range(frame.blocks * frame.threads);
  if (loop.nest.steps) {
    frame.header = "rows.cuh";
  }
}

}  // namespace castiron::cuda
