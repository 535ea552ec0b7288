// The text that hands a routine its operands, for both back ends. See codegen/routines/team.h.
#pragma once

#include <string>

#include "codegen/body_printer.h"
#include "ir/routine.h"

namespace castiron {

bool is_routine(const Group& group);

class RoutineText {
 public:
  RoutineText(const Group& group, const Schedule& schedule);
  RoutineText(const RoutineText&) = delete;
  RoutineText& operator=(const RoutineText&) = delete;
  ~RoutineText() = default;

  const ir::RoutineCall& call() const { return ir::call_of(group_.anchor); }
  const Schedule& schedule() const { return schedule_; }
  BodyPrinter& printer() { return printer_; }

  /// An input or a result.
  const ir::Value& operand(std::string_view name) const;
  /// Where one that is in memory lies.
  View view_of(std::string_view name) const;

  /// Goes before the kernel: the portable source, and a type with a member for each operand and option.
  std::string definitions() const;
  /// Declares `call`, of that type.
  const std::string& declaration() const { return declaration_; }

 private:
  void add_member(const std::string& name, const ir::Value& value, bool written);

  const Group& group_;
  const Schedule& schedule_;
  Body body_;
  BodyPrinter printer_;
  std::string members_;
  std::string declaration_;
};

}  // namespace castiron
