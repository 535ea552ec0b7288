#include "cpu/compiler/cpu_generator.h"

#include <fmt/format.h>

#include "codegen/routine_text.h"

namespace castiron::cpu {
namespace {

std::string declarations(const BodyPrinter& printer) {
  std::string text;
  int position = 0;
  for (const BodyBuffer& buffer : printer.body().buffers) {
    text += fmt::format("auto* const b{0} = static_cast<{1}{2}*>(buffers[{0}]);\n", position++,
                        buffer.written ? "" : "const ", storage_type(buffer.dtype));
  }
  position = 0;
  for (const auto& [id, size] : printer.sizes()) {
    text += fmt::format("const Index s{} = sizes[{}];\n", id, position++);
  }
  return text;
}

constexpr std::string_view kKernel =
    R"(extern "C" [[gnu::flatten]] int KERNEL(void* const* buffers, const Index* sizes, Index begin, Index end) {{
{declarations}Status status;
for (Index item = begin; item < end; ++item) {{
{statements}}}
return status.worst;
}}
)";

GeneratedStep generate_routine(const Group& group, const Schedule& schedule) {
  RoutineText routine(group, schedule);
  const ir::RoutineCall& call = routine.call();
  GeneratedStep result =
      assemble(call.name, fmt::format("{}{}(call, item);\n", routine.declaration(), call.name),
               routine.printer(), call.items, floor_div(call.operations, max(call.items, 1)));
  result.source.text.insert(0, routine.definitions());
  return result;
}

GeneratedStep generate(const Group& group, const Schedule& schedule) {
  if (is_routine(group)) {
    return generate_routine(group, schedule);
  }
  const bool convolves = group.anchor && group.anchor.as<ir::Convolution>() != nullptr;
  return convolves ? generate_convolution(group, schedule) : generate_loop(group, schedule);
}

}  // namespace

GeneratedStep assemble(std::string_view kind, std::string_view statements, const BodyPrinter& printer,
                       const Expr& items, const Expr& item_cost) {
  GeneratedStep result;
  result.source.kernel.kind = kind;
  result.source.text = fmt::format(kKernel, fmt::arg("declarations", declarations(printer)),
                                   fmt::arg("statements", statements));
  result.step.arguments = printer.arguments();
  result.step.work_items = items;
  result.step.item_cost = item_cost;
  return result;
}

Generator make_generator(const std::string& architecture) {
  Generator generator;
  generator.target = {Target::Device::Cpu, architecture};
  generator.capabilities.library_matmul_dtypes = {DType::Float32};
  if (architecture == "x86-64-v4") {
    generator.capabilities.library_matmul_dtypes.push_back(DType::BFloat16);
  }
  generator.capabilities.fuses_convolution = can_fuse_convolution;
  generator.capabilities.tile_filters = kTileFilters;
  generator.generate = generate;
  generator.build = build_modules;
  return generator;
}

}  // namespace castiron::cpu
