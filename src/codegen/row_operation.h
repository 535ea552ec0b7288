// Scans and sorts: steps that turn a whole row into another. Each target's `rows` header does the work.
#pragma once

#include <string>

#include "codegen/body_printer.h"

namespace castiron {

bool is_row_operation(const Group& group);

/// The text of a kernel for one row, whose number is the variable `row`.
class RowOperation {
 public:
  RowOperation(const Group& group, const Schedule& schedule);
  RowOperation(const RowOperation&) = delete;
  RowOperation& operator=(const RowOperation&) = delete;
  ~RowOperation() = default;

  std::string_view kind() const { return scan_ != nullptr ? "scan" : "sort"; }
  const Expr& rows() const { return rows_; }
  const Expr& length() const { return length_; }
  BodyPrinter& printer() { return printer_; }

  /// `is_alone` says that one thread has the whole of a scan's row.
  std::string statements(bool is_alone = true);

 private:
  ir::Value operation_;
  const ir::Scan* scan_;
  Expr length_;
  Expr rows_;
  Body body_;
  int result_buffer_;
  BodyPrinter printer_;
};

}  // namespace castiron
