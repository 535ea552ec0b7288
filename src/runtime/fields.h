// The means to list a record's fields once, for everything that walks a Program.
#pragma once

#include <array>
#include <tuple>

namespace castiron::format {

template <class Record, class Value>
struct Field {
  const char* name;
  Value Record::* member;
};

template <class Record, class Value>
Field(const char*, Value Record::*) -> Field<Record, Value>;

}  // namespace castiron::format
