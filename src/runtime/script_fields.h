// The part of the engine format that holds a script.
#pragma once

#include "base/script.h"
#include "runtime/fields.h"

namespace castiron::format {

inline auto fields(const script::Variable& /*record*/) {
  return std::tuple{Field{"id", &script::Variable::id}, Field{"dtype", &script::Variable::dtype},
                    Field{"shape", &script::Variable::shape}};
}

inline auto fields(const script::Compute& /*record*/) {
  return std::tuple{Field{"stage", &script::Compute::stage}};
}

inline auto fields(const script::Borrow& /*record*/) {
  return std::tuple{Field{"variable", &script::Borrow::variable}, Field{"buffer", &script::Borrow::buffer}};
}

inline auto fields(const script::Allocate& /*record*/) {
  return std::tuple{Field{"variable", &script::Allocate::variable}};
}

inline auto fields(const script::CopyRow& /*record*/) {
  return std::tuple{Field{"from", &script::CopyRow::from}, Field{"to", &script::CopyRow::to},
                    Field{"row", &script::CopyRow::row}};
}

inline auto fields(const script::ReadSize& /*record*/) {
  return std::tuple{Field{"variable", &script::ReadSize::variable},
                    Field{"symbol", &script::ReadSize::symbol}};
}

inline auto fields(const script::DrawSeed& /*record*/) {
  return std::tuple{Field{"variable", &script::DrawSeed::variable}};
}

inline auto fields(const script::Assign::Tensor& /*record*/) {
  return std::tuple{Field{"to", &script::Assign::Tensor::to}, Field{"from", &script::Assign::Tensor::from}};
}

inline auto fields(const script::Assign::Size& /*record*/) {
  return std::tuple{Field{"symbol", &script::Assign::Size::symbol},
                    Field{"value", &script::Assign::Size::value}};
}

inline auto fields(const script::Assign& /*record*/) {
  return std::tuple{Field{"tensors", &script::Assign::tensors}, Field{"sizes", &script::Assign::sizes}};
}

inline auto fields(const script::Operand::None& /*record*/) {
  return std::tuple{};
}

inline auto fields(const script::Operand::Tensor& /*record*/) {
  return std::tuple{Field{"variable", &script::Operand::Tensor::variable}};
}

inline auto fields(const script::Operand::Bool& /*record*/) {
  return std::tuple{Field{"holds", &script::Operand::Bool::holds}};
}

inline auto fields(const script::Operand::Float& /*record*/) {
  return std::tuple{Field{"bits", &script::Operand::Float::bits}};
}

inline auto fields(const script::Operand::Complex& /*record*/) {
  return std::tuple{Field{"real", &script::Operand::Complex::real},
                    Field{"imaginary", &script::Operand::Complex::imaginary}};
}

inline auto fields(const script::Operand::Device& /*record*/) {
  return std::tuple{};
}

inline auto fields(const script::Operand& /*record*/) {
  return std::tuple{Field{"value", &script::Operand::value}};
}

inline auto fields(const script::CallHost::Argument& /*record*/) {
  return std::tuple{Field{"name", &script::CallHost::Argument::name},
                    Field{"operand", &script::CallHost::Argument::operand}};
}

inline auto fields(const script::CallHost::Result& /*record*/) {
  return std::tuple{Field{"variable", &script::CallHost::Result::variable},
                    Field{"symbol", &script::CallHost::Result::symbol}};
}

inline auto fields(const script::CallHost& /*record*/) {
  return std::tuple{Field{"name", &script::CallHost::name}, Field{"reason", &script::CallHost::reason},
                    Field{"arguments", &script::CallHost::arguments},
                    Field{"results", &script::CallHost::results},
                    Field{"new_sizes", &script::CallHost::new_sizes}};
}

inline auto fields(const script::Branch& /*record*/) {
  return std::tuple{Field{"condition", &script::Branch::condition},
                    Field{"if_true", &script::Branch::if_true}, Field{"if_false", &script::Branch::if_false}};
}

inline auto fields(const script::Loop& /*record*/) {
  return std::tuple{Field{"test", &script::Loop::test}, Field{"condition", &script::Loop::condition},
                    Field{"body", &script::Loop::body}};
}

inline auto fields(const script::Instruction& /*record*/) {
  return std::tuple{Field{"label", &script::Instruction::label},
                    Field{"action", &script::Instruction::action},
                    Field{"last_uses", &script::Instruction::last_uses}};
}

inline auto names(const decltype(script::Operand::value)& /*value*/) {
  return std::array{"none", "tensor", "bool", "int", "float", "complex", "string", "dtype", "device", "list"};
}

inline auto names(const script::Action& /*value*/) {
  return std::array{"compute", "borrow", "allocate",  "copy_row", "read_size", "draw_seed",
                    "assign",  "check",  "call_host", "branch",   "loop"};
}

}  // namespace castiron::format
