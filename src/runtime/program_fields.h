// The engine format: each record's fields, in the order in which they are written and read.
#pragma once

#include "runtime/fields.h"
#include "runtime/program.h"
#include "runtime/script_fields.h"

namespace castiron::format {

inline auto fields(const Range& /*record*/) {
  return std::tuple{Field{"lower", &Range::lower}, Field{"upper", &Range::upper}};
}

inline auto fields(const SizeSymbol& /*record*/) {
  return std::tuple{Field{"name", &SizeSymbol::name}, Field{"range", &SizeSymbol::range},
                    Field{"example", &SizeSymbol::example}, Field{"from_data", &SizeSymbol::from_data}};
}

inline auto fields(const Guard& /*record*/) {
  return std::tuple{Field{"holds", &Guard::holds}, Field{"text", &Guard::text}};
}

inline auto fields(const TensorSpec& /*record*/) {
  return std::tuple{Field{"name", &TensorSpec::name}, Field{"dtype", &TensorSpec::dtype},
                    Field{"shape", &TensorSpec::shape}};
}

inline auto fields(const InputSpec& /*record*/) {
  return std::tuple_cat(
      fields(TensorSpec{}),
      std::tuple{Field{"written", &InputSpec::written},
                 Field{"required_strides", &InputSpec::required_strides},
                 Field{"integer", &InputSpec::integer}, Field{"axis_order", &InputSpec::axis_order}});
}

inline auto fields(const WeightSpec& /*record*/) {
  return std::tuple_cat(fields(TensorSpec{}), std::tuple{Field{"in_state_dict", &WeightSpec::in_state_dict},
                                                         Field{"written", &WeightSpec::written},
                                                         Field{"tied_to", &WeightSpec::tied_to}});
}

inline auto fields(const Signature& /*record*/) {
  return std::tuple{
      Field{"symbols", &Signature::symbols}, Field{"guards", &Signature::guards},
      Field{"inputs", &Signature::inputs},   Field{"outputs", &Signature::outputs},
      Field{"weights", &Signature::weights}, Field{"call_structure", &Signature::call_structure}};
}

inline auto fields(const Buffer& /*record*/) {
  return std::tuple{Field{"space", &Buffer::space}, Field{"index", &Buffer::index}};
}

inline auto fields(const View& /*record*/) {
  return std::tuple{Field{"buffer", &View::buffer}, Field{"dtype", &View::dtype},
                    Field{"offset", &View::offset}, Field{"shape", &View::shape},
                    Field{"strides", &View::strides}};
}

inline auto fields(const WindowStarts& /*record*/) {
  return std::tuple{Field{"first", &WindowStarts::first}, Field{"last", &WindowStarts::last},
                    Field{"stride", &WindowStarts::stride}};
}

inline auto fields(const TensorMap& /*record*/) {
  return std::tuple{Field{"view", &TensorMap::view}, Field{"box", &TensorMap::box},
                    Field{"windows", &TensorMap::windows},
                    Field{"rounds_to_tf32", &TensorMap::rounds_to_tf32}};
}

inline auto fields(const Tf32Ban& /*record*/) {
  return std::tuple{};
}

inline auto fields(const Kernel& /*record*/) {
  return std::tuple{Field{"symbol", &Kernel::symbol},
                    Field{"kind", &Kernel::kind},
                    Field{"module", &Kernel::module},
                    Field{"threads", &Kernel::threads},
                    Field{"shared_bytes", &Kernel::shared_bytes},
                    Field{"registers", &Kernel::registers},
                    Field{"spill_bytes", &Kernel::spill_bytes},
                    Field{"waits_for_predecessor", &Kernel::waits_for_predecessor}};
}

inline auto fields(const KernelStep& /*record*/) {
  return std::tuple{Field{"kernel", &KernelStep::kernel}, Field{"arguments", &KernelStep::arguments},
                    Field{"work_items", &KernelStep::work_items}, Field{"item_cost", &KernelStep::item_cost}};
}

inline auto fields(const MatmulGroups& /*record*/) {
  return std::tuple{Field{"ends", &MatmulGroups::ends}, Field{"cuts_depth", &MatmulGroups::cuts_depth}};
}

inline auto fields(const MatmulStep& /*record*/) {
  return std::tuple{Field{"a", &MatmulStep::a},
                    Field{"b", &MatmulStep::b},
                    Field{"bias", &MatmulStep::bias},
                    Field{"out", &MatmulStep::out},
                    Field{"allow_tf32", &MatmulStep::allow_tf32},
                    Field{"groups", &MatmulStep::groups}};
}

inline auto fields(const Step& /*record*/) {
  return std::tuple{Field{"label", &Step::label},        Field{"action", &Step::action},
                    Field{"bytes", &Step::bytes},        Field{"operations", &Step::operations},
                    Field{"reads", &Step::reads},        Field{"writes", &Step::writes},
                    Field{"condition", &Step::condition}};
}

inline auto fields(const Plan& /*record*/) {
  return std::tuple{Field{"condition", &Plan::condition}, Field{"steps", &Plan::steps},
                    Field{"scratch_bytes", &Plan::scratch_bytes}};
}

inline auto fields(const Stage& /*record*/) {
  return std::tuple{Field{"plans", &Stage::plans}, Field{"outputs", &Stage::outputs}};
}

inline auto fields(const Target& /*record*/) {
  return std::tuple{Field{"device", &Target::device}, Field{"architecture", &Target::architecture}};
}

inline auto fields(const Program& /*record*/) {
  return std::tuple{Field{"target", &Program::target},
                    Field{"signature", &Program::signature},
                    Field{"kernels", &Program::kernels},
                    Field{"strided_copy_kernel", &Program::strided_copy_kernel},
                    Field{"weight_bytes", &Program::weight_bytes},
                    Field{"state_bytes", &Program::state_bytes},
                    Field{"placements", &Program::placements},
                    Field{"prepare", &Program::prepare},
                    Field{"script", &Program::script},
                    Field{"stages", &Program::stages},
                    Field{"plans", &Program::plans},
                    Field{"other_targets", &Program::other_targets}};
}

// The names of an enum's values and of a variant's alternatives, in their order.

inline auto names(Space /*value*/) {
  return std::array{"input", "output", "weight", "state", "scratch"};
}

inline auto names(Target::Device /*value*/) {
  return std::array{"cpu", "cuda"};
}

inline auto names(const Argument& /*value*/) {
  return std::array{"buffer", "size", "tensor_map", "tf32_ban"};
}

inline auto names(const decltype(Step::action)& /*value*/) {
  return std::array{"kernel", "matmul"};
}

template <class T>
concept Record = requires(const T& value) { fields(value); };

template <class T, template <class...> class Template>
constexpr bool kIsA = false;
template <template <class...> class Template, class... Arguments>
constexpr bool kIsA<Template<Arguments...>, Template> = true;

}  // namespace castiron::format
